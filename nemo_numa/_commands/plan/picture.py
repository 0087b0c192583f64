"""A plan as an SVG picture. GPUs and NICs each have a column, so that the paths between them cross no text."""

import colorsys
import textwrap

from nemo_numa._commands.plan.picture_outline import Cluster, Seat, outline
from nemo_numa._commands.plan.plan import Plan, priority_label, summary
from nemo_numa._files.svg_canvas import FAINT, INK, Canvas, characters_in
from nemo_numa._rank.errors import counted
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.machine import Port
from nemo_numa._rank.placement import RankPlacement

_WIDTH, _MARGIN, _INSET, _HEADING = 900, 12, 8, 24
_SEAT_X, _SEAT_WIDTH, _SEAT_STEP = 136, 300, 44
_PORT_X, _PORT_WIDTH, _PORT_STEP = 556, 310, 26
_GAP, _LINE = 4, 16
_SLOW, _UNUSED_FILL, _UNUSED_STROKE = "#c81e1e", "#f5f7fa", "#bcc5ce"
_GOLDEN_TURN = 0.381966  # Steps of this share of a circle never come back to the same place.
_NEAREST_FIRST = ("PIX", "PXB", "PHB", "NODE", "unknown", "SYS")


def draw(plan: Plan) -> str:
    return _Picture(plan).document()


def _colour(rank: RankPlacement, lightness: float = 0.38) -> str:
    """Neighbouring ranks get hues that are far apart. Red is left for slow paths."""
    hue = 0.07 + 0.83 * ((0.62 + rank.local_rank * _GOLDEN_TURN) % 1)
    red, green, blue = colorsys.hls_to_rgb(hue, lightness, 0.7)
    return f"#{round(red * 255):02x}{round(green * 255):02x}{round(blue * 255):02x}"


def _cluster_height(cluster: Cluster) -> int:
    return max(len(cluster.seats) * _SEAT_STEP, len(cluster.ports) * _PORT_STEP, _SEAT_STEP) + _GAP


def _node_height(clusters: list[Cluster]) -> int:
    if not clusters:
        return _HEADING
    return _HEADING + sum(_cluster_height(cluster) + _GAP for cluster in clusters) + _GAP


def _centred(count: int, step: int, middle: float) -> list[float]:
    """The middles of so many rows, spread evenly around `middle`."""
    first = middle - (count - 1) * step / 2
    return [first + row * step for row in range(count)]


class _Picture:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._title = f"{counted(len(plan.ranks), 'rank')} on {summary(plan.machine)}"
        self._canvas = Canvas(self._title)
        self._seat_middles: dict[int, float] = {}
        self._port_middles: dict[str, float] = {}

    def document(self) -> str:
        self._canvas.text(_MARGIN, 24, _WIDTH - 2 * _MARGIN, self._title, size=14, bold=True)
        y = 36
        for socket, nodes in outline(self._plan).items():
            y = self._socket(socket, nodes, y) + _INSET
        self._paths()
        height = self._footer(y + _INSET)
        return self._canvas.document(_WIDTH, height)

    def _paths(self) -> None:
        """From each rank to its NICs, once both have their places."""
        for rank in self._plan.ranks:
            for nic in rank.nics:
                start = (_SEAT_X + _SEAT_WIDTH, self._seat_middles[rank.local_rank])
                slow = nic.distance == "SYS"
                end = (_PORT_X, self._port_middles[nic.label])
                self._canvas.curve(start, end, _SLOW if slow else _colour(rank), dashed=slow)

    def _socket(self, socket: int | None, nodes: dict[int | None, list[Cluster]], y: int) -> int:
        """Returns where the socket ends."""
        if socket is not None:
            height = _HEADING + sum(_node_height(clusters) + _INSET for clusters in nodes.values())
            self._canvas.box(_MARGIN, y, _WIDTH - 2 * _MARGIN, height, "#e4e9ef", "#9aa5b1")
            self._canvas.text(_MARGIN + _INSET, y + 17, _SEAT_WIDTH, f"socket {socket}", size=12, bold=True)
            y += _HEADING
        for node, clusters in nodes.items():
            x = _MARGIN + _INSET
            self._canvas.box(x, y, _WIDTH - 2 * x, _node_height(clusters), "#f8fafc", "#9aa5b1")
            self._canvas.text(x + _INSET, y + 16, _SEAT_X + _SEAT_WIDTH - x, self._node_heading(node), bold=True)
            top = y + _HEADING
            for cluster in clusters:
                self._cluster(cluster, top)
                top += _cluster_height(cluster) + _GAP
            y += _node_height(clusters) + _INSET
        return y

    def _node_heading(self, number: int | None) -> str:
        if number is None:
            return "NUMA node unknown"
        node = self._plan.machine.nodes[number]
        parts = [f"NUMA node {number}" if self._plan.machine.nodes_numbered else "NUMA node"]
        if node.memory is not None:
            parts.append(f"{node.memory / 2**30:.0f} GiB")
        if node.cpus:
            parts.append(f"CPUs {format_list(node.cpus)}")
        return " · ".join(parts)

    def _cluster(self, cluster: Cluster, y: int) -> None:
        x, height = _MARGIN + 2 * _INSET, _cluster_height(cluster)
        if cluster.kind:
            self._canvas.box(x, y, _WIDTH - 2 * x, height, "#ffffff", "#cbd2d9")
            for line, words in enumerate((cluster.kind, cluster.name)):
                top = y + height / 2 - 3 + 13 * line
                self._canvas.text(x + _INSET, top, _SEAT_X - x - _INSET, words, size=10, fill=FAINT)
        middle = y + height / 2
        for seat, seat_middle in zip(cluster.seats, _centred(len(cluster.seats), _SEAT_STEP, middle), strict=True):
            self._seat(seat, seat_middle)
        for port, port_middle in zip(cluster.ports, _centred(len(cluster.ports), _PORT_STEP, middle), strict=True):
            self._port(port, port_middle)

    def _chip(self, x: int, middle: float, width: int, step: int, users: list[RankPlacement], tip: str = "") -> None:
        """A device's box: grey if it is unused, in its rank's colour, or white if ranks share it."""
        if not users:
            fill, stroke = _UNUSED_FILL, _UNUSED_STROKE
        elif len(users) == 1:
            fill, stroke = _colour(users[0], 0.93), _colour(users[0])
        else:
            fill, stroke = "#ffffff", INK
        self._canvas.box(x, middle - (step - _GAP) / 2, width, step - _GAP, fill, stroke, tip)

    def _seat(self, seat: Seat, middle: float) -> None:
        rank = seat.rank
        heading = [f"rank {rank.local_rank}"] if rank else []
        if seat.gpu:
            heading += filter(None, [f"GPU {seat.gpu_index}", seat.gpu.location.address])
        details = "no rank"
        if rank:
            self._seat_middles[rank.local_rank] = middle
            details = f"memory {rank.memory}"
            if rank.cpus:
                details += f" · CPUs {format_list(rank.cpus)}"
        self._chip(_SEAT_X, middle, _SEAT_WIDTH, _SEAT_STEP, [rank] if rank else [])
        x, width = _SEAT_X + _INSET, _SEAT_WIDTH - 2 * _INSET
        fill = _colour(rank, 0.27) if rank else FAINT
        self._canvas.text(x, middle - 3, width, " · ".join(heading), size=12, fill=fill, bold=True)
        self._canvas.text(x, middle + 12, width, details, fill=INK if rank else FAINT)

    def _port(self, port: Port, middle: float) -> None:
        self._port_middles[port.label] = middle
        links = [(rank, nic.distance) for rank in self._plan.ranks for nic in rank.nics if nic.label == port.label]
        reason = self._plan.rejected_ports.get(port.label, "")
        self._chip(_PORT_X, middle, _PORT_WIDTH, _PORT_STEP, [rank for rank, _ in links], reason)
        distances = sorted({distance for _, distance in links}, key=_NEAREST_FIRST.index)
        use = "/".join(distances) or ("rejected" if reason else "idle")
        name = f"{port.label} · {port.rate:g} Gb/s" if port.rate else port.label
        self._canvas.text(_PORT_X + _INSET, middle + 4, 200, name, fill=INK if links else FAINT)
        fill = _SLOW if "SYS" in distances else FAINT
        self._canvas.text(_PORT_X + 214, middle + 4, _PORT_WIDTH - 218, use, fill=fill, bold="SYS" in distances)

    def _footer(self, y: int) -> int:
        """The key, the rejected ports and the warnings. Returns the picture's height."""
        plan = self._plan
        if plan.machine.ports:
            self._canvas.curve((_MARGIN, y - 4), (_MARGIN + 36, y - 4), FAINT, dashed=False)
            key = "within a node: one switch (PIX), several (PXB), a host bridge (PHB), NODE"
            self._canvas.text(_MARGIN + 44, y, 510, key, fill=FAINT)
            self._canvas.curve((_PORT_X + 20, y - 4), (_PORT_X + 56, y - 4), _SLOW, dashed=True)
            self._canvas.text(_PORT_X + 64, y, 260, "slow: between nodes (SYS)", fill=_SLOW)
            y += _LINE + _GAP
        remarks = [(f"{label} is rejected: {reason}.", FAINT) for label, reason in plan.rejected_ports.items()]
        if plan.machine.priority and plan.settings.cpus == "priority":
            remarks.append((f"This host has {priority_label(plan.machine.priority)}.", INK))
        for cpus in dict.fromkeys(rank.helper_cpus for rank in plan.ranks if rank.helper_cpus):
            ranks = format_list(rank.local_rank for rank in plan.ranks if rank.helper_cpus == cpus)
            remarks.append((f"The helpers of rank {ranks} run on CPUs {format_list(cpus)}.", INK))
        remarks += [(f"Warning: {warning.cause}.", _SLOW) for warning in plan.warnings]
        width = _WIDTH - 2 * _MARGIN
        for remark, fill in remarks:
            for line in textwrap.wrap(remark, characters_in(width, 11), max_lines=3, placeholder=" …"):
                self._canvas.text(_MARGIN, y, width, line, fill=fill)
                y += _LINE
        return y
