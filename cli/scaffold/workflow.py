"""The GitHub Actions workflow that gates and comments on a pull request."""

import shlex
import textwrap
from collections.abc import Iterable, Mapping

from kapso_cost.cli.scaffold.recipe import HISTORY, Login, Recipe, literal

_START = """\
name: cost
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
env:
  LABEL: cost-approved # on a pull request, it lets the check pass until the next push
  NUMBER: ${{ github.event.pull_request.number }}
  COMMIT: ${{ github.event.pull_request.head.sha }}
permissions:
  contents: read
  pull-requests: write
concurrency: # or an older run could comment last
  group: cost-${{ github.event.pull_request.number }}
  cancel-in-progress: true
defaults:
  run:
    shell: bash
jobs:
  cost:
    runs-on: ubuntu-latest
    steps:
"""

_CHECK_OUT = """\
- uses: actions/checkout@v5
  with:
    fetch-depth: 2 # GitHub's merge commit, and its parents{option}
- name: Take the estimator and the settings from the base
  run: |
    git branch pull-request "$GITHUB_SHA"
    git switch --create base HEAD^1{command}
"""

_SUBMODULES = {
    "option": "\n    submodules: recursive # a private one needs a `token` that can read it",
    "command": "\n    git submodule update --init --recursive",
}

_CHECK_SECRETS = """\
- name: Check that nothing is missing
  env:
    SECRET_SOURCE: ${{{{ github.secret_source }}}}
    KAPSO_COST_URL: ${{{{ vars.KAPSO_COST_URL }}}}{secrets}
  run: |
    needed=({names})
    for name in "${{needed[@]}}"; do
      [[ ${{!name}} ]] || missing+="${{missing:+, }}\\`$name\\`"
    done
    [[ $missing && -e costs.py ]] || exit 0
    case $SECRET_SOURCE in
      Dependabot) why="GitHub gives Dependabot only the secrets that are set for Dependabot." ;;
      None) why="GitHub gives no secrets to a pull request from a fork." ;;
      *) why="The repository's settings for Actions are incomplete." ;;
    esac
    echo "**This pull request was not priced.** $why Missing: $missing." > "$RUNNER_TEMP/cost.md"
    echo "::error title=Not priced::$why Missing: $missing."
    exit 1
"""

_INSTALL = """\
- uses: actions/setup-python@v6
  with:
    python-version: "3.12"
- name: Install kapso-cost
  env:
    URL: ${{{{ vars.KAPSO_COST_URL }}}} # as in git+https://HOST/kapso-cost.git@COMMIT
  run: {command}
"""
_PIP = 'pip install "kapso-cost{extras} @ ${{URL:?set the variable KAPSO_COST_URL}}"'
_OURS = '"$RUNNER_TEMP"/kapso-cost'
_BESIDE_DBT = f"""| # in an environment of its own, so that its dbt stays off PATH
    python -m venv {_OURS}
    {_OURS}/bin/{{pip}}
    mkdir {_OURS}/path
    ln -s ../bin/kapso-cost {_OURS}/path/
    echo {_OURS}/path >> "$GITHUB_PATH\""""

_PREPARE_DBT = """\
- name: Fetch the branch that built the warehouse
  env:
    BRANCH: {branch} # built_from in costs.py
  run: git fetch --depth=1 origin "+refs/heads/$BRANCH:refs/remotes/origin/$BRANCH"
- run: {deps}
  if: hashFiles('costs.py') # or the base may have no project yet
  working-directory: {folder}{environment}
"""

_FETCH_HISTORY = f"""\
- name: Fetch production's runs
  # Fill this in: copy production's run_results.json files into {HISTORY}/, under any names.
  # With a week of them, the comment gives the cost a month. costs.py must have `history`.
  run: |
    mkdir -p {HISTORY}
    # aws s3 sync s3://YOUR-BUCKET/run-results {HISTORY}
"""

_DUCKDB = "# Add a step here that downloads or builds the DuckDB file, unless it is committed.\n"

_WRITE_SECRET = """\
- name: Write {name}
  env:
    CONTENT: ${{{{ secrets.{secret} }}}} # the whole file
  run: (umask 077; printenv CONTENT > "$RUNNER_TEMP/{name}")
"""

# A label stays after a new push, so the comment records which commit was approved.
_FIND_APPROVAL = """\
- name: Find our comment, and any approval
  env:
    GH_TOKEN: ${{ github.token }}
    HAS_LABEL: ${{ contains(github.event.pull_request.labels.*.name, env.LABEL) }}
    EVENT: ${{ github.event.action }} ${{ github.event.label.name }}
  run: |
    issues="repos/$GITHUB_REPOSITORY/issues"
    ours='.[] | select(.user.login == "github-actions[bot]") | .id as $id
      | .body | capture("<!-- kapso-cost ?(?<commit>\\\\w*) -->\\\\s*$") | "\\($id) \\(.commit)"'
    found=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1) || true
    read -r id approved <<< "$found"
    echo "COMMENT_ID=$id" >> "$GITHUB_ENV"
    [[ $HAS_LABEL == true ]] || exit 0
    if [[ $EVENT == "labeled $LABEL" || $approved == "$COMMIT" ]]; then
      echo "APPROVED=$COMMIT" >> "$GITHUB_ENV"
    else
      gh api --silent --method DELETE "$issues/$NUMBER/labels/$LABEL" || true
    fi
"""

_PRICE = """\
- name: Price the pull request
{environment}
  run: |
    if [[ ! -e costs.py && $(git ls-tree pull-request costs.py) ]]; then
      echo "This adds \\`costs.py\\`. Costs are checked once it is merged."
    else{prepare}
      kapso-cost try --base base --ref pull-request {confine} --markdown \\
        ${{APPROVED:+--approved}} || status=$?
      [[ $status != 1 ]] || printf '\\n%s\\n' "To accept it, add the label \\`$LABEL\\`."
    fi > "$RUNNER_TEMP/cost.md"
    exit "${{status:-0}}"
"""

# Dbt keeps the candidate out of its cache, which spares the second ref most of dbt's work.
_WITH_A_CACHE = {
    "prepare": '\n      export XDG_CACHE_HOME="$RUNNER_TEMP/cache"\n      mkdir "$XDG_CACHE_HOME"',
    "confine": '--writable "$XDG_CACHE_HOME"',
}

_COMMENT = """\
- name: Comment
  if: ${{ !cancelled() }}
  env:
    GH_TOKEN: ${{ github.token }}
  run: |
    cd "$RUNNER_TEMP"
    [[ -s cost.md ]] || echo "**The cost could not be checked.** See the log." > cost.md
    printf '\\n<!-- kapso-cost %s-->\\n' "${APPROVED:+$APPROVED }" >> cost.md
    cat cost.md >> "$GITHUB_STEP_SUMMARY"
    issues="repos/$GITHUB_REPOSITORY/issues"
    if [[ $COMMENT_ID ]]; then
      gh api --silent --method PATCH "$issues/comments/$COMMENT_ID" --field body=@cost.md
    else
      gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@cost.md
    fi || echo "::notice::Cannot comment, as on a fork's pull request. See the job summary."
"""


def workflow(recipe: Recipe, has_submodules: bool) -> str:
    login = recipe.login
    extras = f"[{','.join(recipe.extras)}]" if recipe.extras else ""
    packages = filter(None, [recipe.adapter, recipe.dbt_core])
    install, deps = " ".join([_PIP.format(extras=extras), *map(shlex.quote, packages)]), "dbt deps"
    if recipe.is_beside_dbt:
        install = _BESIDE_DBT.format(pip=install)
        deps = literal(f"{_OURS}/bin/dbt deps --no-version-check")
    steps = [
        _FIND_APPROVAL,
        _CHECK_OUT.format_map(_SUBMODULES if has_submodules else dict.fromkeys(_SUBMODULES, "")),
        _CHECK_SECRETS.format(
            secrets=_entries(_from_secrets(login.secrets)),
            names=" ".join(["KAPSO_COST_URL", *login.secrets]),
        ),
        _INSTALL.format(command=install),
    ]
    if recipe.built_from:
        branch, folder = map(_quoted_for_github, (recipe.built_from, recipe.project_dir))
        variables = _entries(_from_secrets(login.variables))  # the project's own files may use them
        environment = variables and f"\n  env:{variables}"
        steps.append(
            _PREPARE_DBT.format(branch=branch, folder=folder, deps=deps, environment=environment)
        )
        steps.append(_FETCH_HISTORY)
    if "duckdb" in recipe.extras:
        steps.append(_DUCKDB)
    steps += [_WRITE_SECRET.format(name=file.name, secret=file.secret) for file in login.files]
    confining = _WITH_A_CACHE if recipe.built_from else {"prepare": "", "confine": "--confine"}
    steps += [_PRICE.format(environment=_environment(login), **confining), _COMMENT]
    return _START + textwrap.indent("".join(steps), " " * 6)


def _environment(login: Login) -> str:
    """The `env` of the step that prices, or a comment that says where it would go."""
    values = _from_secrets([*login.variables, *login.optional_variables])
    for file in login.files:
        values[file.variable] = "${{ runner.temp }}" + ("" if file.by_folder else f"/{file.name}")
    if login.target:
        values["DBT_TARGET"] = _quoted_for_github(login.target)
    mark = "the login's secrets go here"
    if not values:
        return f"  # env: {mark}, as in PASSWORD: ${{{{ secrets.PASSWORD }}}}"
    return f"  env: # {mark}{_entries(values)}"


def _from_secrets(names: Iterable[str]) -> dict[str, str]:
    return {name: f"${{{{ secrets.{name} }}}}" for name in names}


def _entries(values: Mapping[str, str]) -> str:
    return "".join(f"\n    {name}: {value}" for name, value in values.items())


def _quoted_for_github(text: str) -> str:
    """Text as a YAML string in which GitHub finds no expression to evaluate."""
    return literal(text.replace("${{", "${{ '${{' }}"))
