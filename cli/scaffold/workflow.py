"""The GitHub Actions workflow that gates and comments on a pull request."""

import textwrap

from kapso_cost.cli.scaffold.recipe import Recipe, SecretFile, literal

_START = """\
name: cost
on: pull_request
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
    fetch-depth: 2 # GitHub's merge commit, and its parents
- name: Take the estimator and the settings from the base
  run: |
    git branch pull-request "$GITHUB_SHA"
    git switch --create base HEAD^1
- uses: actions/setup-python@v6
  with:
    python-version: "3.12"
"""

_INSTALL = """\
- name: Install kapso-cost
  env:
    URL: ${{{{ vars.KAPSO_COST_URL }}}} # as in git+https://HOST/kapso-cost.git@COMMIT
  run: pip install "kapso-cost{extras} @ ${{URL:?set the variable KAPSO_COST_URL}}"{adapter}
"""

_PREPARE_DBT = """\
- name: Fetch the branch that built the warehouse
  env:
    BRANCH: {branch} # built_from in costs.py
  run: git fetch --depth=1 origin "+refs/heads/$BRANCH:refs/remotes/origin/$BRANCH"
- run: dbt deps
  working-directory: {folder}
"""

_DUCKDB = "# Add a step here that downloads or builds the DuckDB file, unless it is committed.\n"

_WRITE_SECRET = """\
- name: Write {name}
  env:
    CONTENT: ${{{{ secrets.{secret} }}}} # the whole file
  run: (umask 077; printenv CONTENT > "$RUNNER_TEMP/{name}")
"""

_PRICE = """\
- name: Price the pull request
{environment}
  run: |
    if [[ ! -e costs.py && $(git ls-tree pull-request costs.py) ]]; then
      echo "This adds \\`costs.py\\`. Costs are checked once it is merged."
    else
      kapso-cost try --base base --ref pull-request --markdown
    fi > "$RUNNER_TEMP/cost.md"
"""

_COMMENT = """\
- name: Comment
  if: ${{ !cancelled() }}
  env:
    GH_TOKEN: ${{ github.token }}
    NUMBER: ${{ github.event.pull_request.number }}
  run: |
    cd "$RUNNER_TEMP"
    [[ -s cost.md ]] || echo "**The cost could not be checked.** See the log." > cost.md
    printf '\\n<!-- kapso-cost -->\\n' >> cost.md
    cat cost.md >> "$GITHUB_STEP_SUMMARY"
    issues="repos/$GITHUB_REPOSITORY/issues"
    ours='.[] | select(.user.login == "github-actions[bot]")
      | select(.body | test("<!-- kapso-cost -->\\\\s*$")) | .id'
    comment() {
      id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1) || return
      if [[ $id ]]; then
        gh api --silent --method PATCH "$issues/comments/$id" --field body=@cost.md
      else
        gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@cost.md
      fi
    }
    comment || echo "::notice::Cannot comment, as on a fork's pull request. See the job summary."
"""


def workflow(recipe: Recipe) -> str:
    extras = f"[{','.join(recipe.extras)}]" if recipe.extras else ""
    steps = [_CHECK_OUT, _INSTALL.format(extras=extras, adapter=f" {recipe.adapter}".rstrip())]
    if recipe.built_from:
        branch, folder = map(_inert, (recipe.built_from, recipe.project_dir))
        steps.append(_PREPARE_DBT.format(branch=branch, folder=folder))
    if "duckdb" in recipe.extras:
        steps.append(_DUCKDB)
    if file := recipe.secret_file:
        steps.append(_WRITE_SECRET.format(name=file.name, secret=file.secret))
    steps += [_PRICE.format(environment=_environment(recipe)), _COMMENT]
    return _START + textwrap.indent("".join(steps), " " * 6)


def _environment(recipe: Recipe) -> str:
    lines = [f"{name}: ${{{{ secrets.{name} }}}}" for name in recipe.secrets]
    if recipe.secret_file:
        lines.append(_pointer(recipe.secret_file))
    mark = "the login's secrets go here"
    if not lines:
        return f"  # env: {mark}, as in PASSWORD: ${{{{ secrets.PASSWORD }}}}"
    return "\n    ".join([f"  env: # {mark}", *lines])


def _pointer(file: SecretFile) -> str:
    return f"{file.variable}: ${{{{ runner.temp }}}}{'' if file.by_folder else f'/{file.name}'}"


def _inert(text: str) -> str:
    """GitHub would evaluate an expression in a name, even in quotes."""
    return literal(text.replace("${{", "${{ '${{' }}"))
