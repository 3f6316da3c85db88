"""A scripted agent looks for a saving in a dbt project, and only a proved one can win.

python examples/dbt_project/campaign.py FOLDER
"""

import shlex
import sys

from demo import HERE, make_project, run

folder = make_project(__doc__, branches=[])
builder = shlex.join([sys.executable, str(HERE / "builder.py")])
run(folder, "kapso-cost", "run", "--verify", "--builder", builder, "--iterations", "3")
run(folder, "kapso-cost", "show")
