import os
from pathlib import Path

# For the hundreds of processes that the tests launch.
_paths = [str(Path(__file__).with_name("quick_start")), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))
