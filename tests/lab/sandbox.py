"""A user's machine, with a home folder of its own and no network but its own loopback.

gcloud looks for a cloud's metadata service, so it runs only in here. Closing the sandbox ends all that runs in it.
This file is also the sandbox's first program, which runs the commands that it is sent.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STANDINS = Path(__file__).with_name("standins")


class Sandbox:
    def __init__(self, home, programs, env, uid, shared=None):
        """`programs` come first on PATH. `shared` is a writable folder that outlives the sandbox."""
        self.home = home
        (home / "bin").mkdir()
        for program in programs:
            (home / "bin" / Path(program).name).symlink_to(program)
        (home / "passwd").write_text(f"lab:x:{uid}:{uid}::{home}:/bin/bash\n")
        command = ["bwrap", "--die-with-parent", "--unshare-user", "--unshare-net", "--unshare-pid"]
        command += ["--uid", uid, "--gid", uid, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        command += ["--tmpfs", "/run", "--tmpfs", "/var/tmp", "--bind", home, home, "--chdir", home]
        command += ["--ro-bind", home / "passwd", "/etc/passwd", *(["--cap-add", "ALL"] if uid == 0 else [])]
        command += ["--bind", shared, shared] if shared else []
        path = f"{home}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
        env = {"HOME": home, "TMPDIR": "/var/tmp", "PATH": path, "PYTHONPATH": ROOT, **env}
        self._process = subprocess.Popen(
            list(map(str, [*command, sys.executable, __file__])),
            env={name: str(value) for name, value in env.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, *command, stdin=""):
        print(json.dumps([list(map(str, command)), stdin]), file=self._process.stdin, flush=True)
        return subprocess.CompletedProcess(command, *json.loads(self._process.stdout.readline()))

    def output(self, *command):
        result = self.run(*command)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def serve(self, port, *command):
        """Start a server, and wait until it listens."""
        script = f'"$@" >>servers.log 2>&1 & until : </dev/tcp/127.0.0.1/{port}; do sleep 0.1; done 2>/dev/null'
        self.output("timeout", "--foreground", "60", "bash", "-c", script, "-", *command)

    def cluster(self, *arguments, stdin=""):
        return self.run(sys.executable, "-m", "nemo_numa", "cluster", *arguments, stdin=stdin)

    def cluster_at_prompt(self, *arguments):
        """Start a command, and wait until it asks its question. Returns a function that answers yes."""
        command = shlex.join([sys.executable, "-m", "nemo_numa", "cluster", *arguments])
        answer = "until [ -e answered ]; do sleep 0.1; done; echo y"
        self.output("bash", "-c", f"({{ {answer}; }} | {command} >asked.out 2>asked.err; echo $? >asked.code) &")
        self.wait_for(r"grep -qs '\[y/N\]' asked.err")

        def say_yes():
            (self.home / "answered").touch()
            self.wait_for("[ -s asked.code ]")
            code, out, err = ((self.home / f"asked.{part}").read_text() for part in ("code", "out", "err"))
            return subprocess.CompletedProcess(command, int(code), out, err)

        return say_yes

    def wait_for(self, condition):
        self.output("timeout", "--foreground", "240", "bash", "-c", f"until {condition}; do sleep 0.1; done")

    def close(self):
        self._process.communicate()


if __name__ == "__main__":
    for line in sys.stdin:
        command, stdin = json.loads(line)
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            code = subprocess.run(command, input=stdin, stdout=out, stderr=err, text=True).returncode
            out.seek(0)
            err.seek(0)
            print(json.dumps([code, out.read(), err.read()]), flush=True)
