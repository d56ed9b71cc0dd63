import subprocess
import sys


def test_onnxruntime_writes_no_telemetry_files(tmp_path):
    program = "import facesearch.vision.network"
    subprocess.run([sys.executable, "-c", program], env={"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())
