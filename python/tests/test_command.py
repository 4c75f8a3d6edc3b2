"""The command that the package installs, its completions, and its report in a browser."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from playwright.sync_api import sync_playwright

SCRIPTS = Path(sys.executable).parent


def raddle(*arguments, **options):
    command = [SCRIPTS / "raddle", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_exit_status_is_the_commands():
    assert subprocess.run([SCRIPTS / "raddle", "run", "absent.onnx"]).returncode == 1
    assert subprocess.run([sys.executable, "-m", "raddle", "walk"]).returncode == 2


def test_the_extra_stands_in_for_cc(root, tmp_path):
    bare = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    assert "zig" in raddle("doctor", env=bare)
    bare["RADDLE_COMPILER"] = "cc"
    assert "passed" in raddle("run", root / "examples/convnet.onnx", "--check=full", env=bare)
    show = ["show", root / "examples/kernels/dense.rad", "--dim", "N=6", "--stage", "asm"]
    assert ".globl" in raddle(*show, env=bare)


def test_every_command_has_examples_that_work(root, tmp_path):
    (tmp_path / "examples").symlink_to(root / "examples")
    for folder in ".local/share/bash-completion/completions", ".config/fish/completions", ".zfunc":
        (tmp_path / folder).mkdir(parents=True)
    own = {"HOME": str(tmp_path), "RADDLE_CACHE": str(tmp_path / "cache")}
    environment = {**os.environ, **own, "PATH": f"{SCRIPTS}:{os.environ['PATH']}"}

    def visit(*command):
        text = raddle(*command, "--help")
        examples = re.findall(r"^  (raddle .*)", text.partition("\nExample")[2], re.M)
        assert examples and all(
            shlex.split(each)[1:][: len(command)] == [*command] for each in examples
        )
        for example in examples:
            subprocess.run(["bash", "-c", example], cwd=tmp_path, env=environment, check=True)
        listed = re.findall(r"^  (\w+)", text.partition("Commands:")[2].split("\n\n")[0], re.M)
        return 1 + sum(visit(*command, name) for name in listed if name != "help")

    assert visit() == 14


def test_shells_complete_commands_and_flags():
    def in_bash(*words):
        line = f"COMP_WORDS=(raddle {' '.join(words)}); COMP_CWORD={len(words)}"
        call = (
            f'{line}; _raddle raddle {words[-1]} {("raddle", *words)[-2]}; echo "${{COMPREPLY[*]}}"'
        )
        return subprocess.check_output(
            ["bash", "-c", raddle("completions", "bash") + call], text=True
        )

    assert in_bash("t") == "tune\n"
    assert in_bash("bench", "--rep") == "--report\n"
    script = raddle("completions", "fish") + "complete -C 'raddle show m --stage lo'"
    assert subprocess.check_output(["fish", "-c", script], text=True).startswith("loops")
    subprocess.run(["zsh", "-n"], input=raddle("completions", "zsh"), text=True, check=True)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def report(browser, program, folder):
    """The page of a program, and its profile. Only the page itself may be fetched."""
    path, page, fetched = folder / "report.html", browser.new_page(), []
    flags = ["--seconds=0.1", "--json", "--per-kernel", f"--report={path}"]
    profile = json.loads(raddle("bench", program, *flags))["per_kernel"]
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: fetched.append(message.text))
    page.goto(path.as_uri())
    assert fetched == [path.as_uri()]
    return page, profile


def test_the_report_shows_every_kernel(browser, root, tmp_path):
    path = root / "examples/convnet.onnx"
    page, profile = report(browser, path, tmp_path)
    slowest = sorted(profile, key=lambda kernel: -kernel["min_ms"])
    assert page.locator(".kernel .name").all_inner_texts() == [each["name"] for each in slowest]
    assert page.locator(".kernel .ms").all_inner_texts() == [f"{k['min_ms']:.4f}" for k in slowest]
    nodes = {node.name or node.output[0] for node in onnx.load(path).graph.node}
    assert set(page.locator(".nodes li").all_text_contents()) == nodes

    dots, frame = page.locator("#roofline circle"), page.locator("#roofline").bounding_box()
    assert dots.count() == sum(each["gflops"] > 0 for each in profile) > 0
    for box in (each.bounding_box() for each in dots.all()):
        assert 0 < box["x"] - frame["x"] < frame["width"] - box["width"]
        assert 0 < box["y"] - frame["y"] < frame["height"] - box["height"]

    first, name = page.locator(".kernel").first, slowest[0]["name"]
    assert not first.locator(".loops").is_visible()
    first.locator("summary").click()
    assert f"{name}." in first.locator(".schedule").inner_text()
    assert first.locator(".loops").inner_text().startswith(f"kernel {name}:")
    # Instructions, or C where there is no built-in compiler.
    assert re.search(r"\bret\b|KERNEL", first.locator(".source").inner_text())
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_names_in_the_report_stay_text(browser, tmp_path):
    name = "</pre></title><script>document.title = 1</script><img src=x> \" ' &amp; é"
    x, y = (onnx.helper.make_tensor_value_info(each, 1, [8, 8]) for each in (name, "y"))
    node = onnx.helper.make_node("MatMul", [name, "w"], ["y"], name=name)
    weights = [onnx.numpy_helper.from_array(np.eye(8, dtype=np.float32), "w")]
    path = tmp_path / "<img src=x>.onnx"
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], name, [x], [y], weights)), path)
    page, _ = report(browser, path, tmp_path)
    assert page.locator(".nodes li").all_text_contents() == [name]
    assert page.locator("h1").inner_text() == path.name
    assert page.locator("script, img").count() == 0


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_python_runs(page, root, tmp_path, printed):
    (tmp_path / "examples").symlink_to(root / "examples")
    blocks = re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.S)
    assert printed("\n".join(blocks))


def test_the_gpu_script_times_the_models_after_a_failed_check(root, tmp_path):
    (tmp_path / "net").mkdir()
    (tmp_path / "net/model.onnx").touch()
    stand_in = tmp_path / "raddle"
    stand_in.write_text("""#!/bin/sh\ntest $1 = bench && echo '{"median_ms": 1.5}'""")
    stand_in.chmod(0o755)
    command = [sys.executable, root / "bench/gpu.py", "--raddle", stand_in, "--models", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and re.search(r"(?ms)^0 of .*^net +1.500 +1.500", done.stdout)
