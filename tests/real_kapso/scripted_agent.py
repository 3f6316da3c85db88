"""Stands in for the `claude` command. The model's name says which role Kapso wants."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path


def tags(**values):
    return "\n".join(f"<{name}>{value}</{name}>" for name, value in values.items())


def reply(role, prompt):
    if role == "ideate":
        return tags(solution="Try the next scripted warehouse plan.")
    if role == "build":
        branch = subprocess.check_output(["git", "branch", "--show-current"], text=True)
        for name, text in json.loads(os.environ["CANDIDATES"])[int(branch.split("_")[-1])].items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        return tags(
            code_changes_summary="Wrote the plan.",
            evaluation_script_path="kapso_evaluation/evaluate.py",
            evaluation_output="",
            score="null",
            technical_difficulties="None.",
        )
    if role == "judge":
        score = re.search(r"RESULT_SCORE ([\d.]+)", prompt)
        return tags(
            stop="false",
            evaluation_valid="true" if score else "false",
            score=score[1] if score else "null",
            feedback="Keep going.",
            cards_load_bearing="none",
        )
    files = [{"path": ".gitignore", "why": "always present"}]
    memory = {"summary": "Scripted.", "sections": {}, "removed_sections": []}
    return json.dumps({**memory, "files_to_read": files})


if __name__ == "__main__":
    text = reply(sys.argv[sys.argv.index("--model") + 1], sys.stdin.read())
    print(json.dumps({"type": "result", "result": text, "is_error": False, "total_cost_usd": 0.0}))
