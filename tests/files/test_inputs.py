import subprocess
import sys


def test_python_that_was_built_without_lzma_gets_the_cause(tmp_path):
    (tmp_path / "job.log").write_text("a line\n")
    code = "import sys; sys.modules['_lzma'] = None; from nemo_numa.__main__ import main; sys.exit(main())"
    result = subprocess.run(
        [sys.executable, "-c", code, "report", tmp_path / "job.log"], capture_output=True, text=True
    )
    assert result.returncode == 2 and "built with bz2 and lzma" in result.stderr and "Traceback" not in result.stderr
