"""The SVG picture."""

from itertools import combinations
from xml.etree import ElementTree

import pytest

from nemo_numa._commands.plan.picture import draw
from tests.captures.samples import CAPTURE, SMI
from tests.rank.plan.models import machine, plan, plan_file, port
from tests.support.machines import Sysfs, add_rails
from tests.support.paths import ROOT


def shapes(picture, tag):
    return list(ElementTree.fromstring(picture).iter(f"{{http://www.w3.org/2000/svg}}{tag}"))


def edges(box):
    left, top, width, height = (float(box.get(name, 0)) for name in ("x", "y", "width", "height"))
    return left, top, left + width, top + height


def test_the_picture_in_the_docs_is_current():
    """To renew it: nemo-numa plan --topology CAPTURE --cpus exclusive --svg docs/training/plan.svg"""
    assert draw(plan_file(CAPTURE, cpus="exclusive")) == (ROOT / "docs/training/plan.svg").read_text()


@pytest.mark.parametrize(("gpus", "nics_each"), [(4, 1), (8, 4), (16, 2), (16, 0)])
def test_each_rank_has_its_colour_and_boxes_nest_without_overlap(tmp_path, gpus, nics_each):
    picture = draw(plan_file(add_rails(Sysfs(tmp_path).sockets(2), gpus, nics_each, 2).root))
    texts = shapes(picture, "text")
    assert len({text.get("fill") for text in texts if text.text.startswith("rank ")}) == gpus
    for start, count in (("socket ", 2), ("NUMA node ", 2), ("PCIe switch", gpus), ("mlx5_", gpus * nics_each)):
        assert sum(text.text.startswith(start) for text in texts) == count
    for outer, inner in combinations(map(edges, shapes(picture, "rect")), 2):
        apart = any(outer[side + 2] <= inner[side] or inner[side + 2] <= outer[side] for side in (0, 1))
        assert apart or all(outer[side] <= inner[side] and inner[side + 2] <= outer[side + 2] for side in (0, 1))


def test_slow_paths_are_dashed():
    def dashed(**options):
        return sum(path.get("stroke-dasharray") != "none" for path in shapes(draw(plan_file(SMI, **options)), "path"))

    assert dashed(nic_filter="=mlx5_1") - dashed() == 2


def test_unused_gpus_and_ranks_without_one_are_shown():
    texts = [text.text for text in shapes(draw(plan(machine(visible=(3, 1)), 1)), "text")]
    assert ("rank 0 · GPU 3 · 0000:13:00.0" in texts, texts.count("no rank")) == (True, 3)
    assert "rank 1" in [text.text for text in shapes(draw(plan(machine([]), numa_nodes="0,1")), "text")]


def test_names_stay_text():
    name = '</text><script>alert("&")</script>\0\ud800'
    picture = draw(plan(machine([0], ports=(port(name, 1, 0),))))
    assert shapes(picture, "script") == []
    assert '</text><script>alert("&")</script>\\x00\\ud800:1 · 400 Gb/s' in [
        tip.text for tip in shapes(picture, "title")
    ]
