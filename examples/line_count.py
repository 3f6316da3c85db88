"""An estimator that charges one credit for each thousand lines of Python.

kapso-cost try examples.line_count.estimate
"""

from kapso_cost import CostEstimate, IterationEvaluationContext


def estimate(context: IterationEvaluationContext) -> CostEstimate:
    files = list(context.workspace_dir.rglob("*.py"))
    lines = sum(file.read_bytes().count(b"\n") for file in files)
    return CostEstimate(lines / 1000, "credits", "Lines of Python", {"files": len(files)})
