import pytest

from nemo_numa._rank.host.numa_maps import parse_pages, parse_policy

KIB = 1024


@pytest.mark.parametrize(
    ("spelled", "ours"),
    [
        ("default", "none"),
        ("local", "local"),
        ("bind:0-1,4", "bind:0-1,4"),
        ("bind=static|balancing:1", "bind:1"),
        ("prefer:1", "preferred:1"),
        ("prefer (many):0-1", "preferred-many:0-1"),
        ("weighted interleave:0,2", "weighted-interleave:0,2"),
    ],
)
def test_policies(spelled, ours):
    assert str(parse_policy(f"00400000 {spelled} file=/bin/x mapped=1 N0=1")) == ours


def test_pages_are_sorted_by_kind_and_weighed_by_size():
    pages = parse_pages(
        [
            "1000 bind:1 heap anon=30 dirty=30 N0=10 N1=20 kernelpagesize_kB=4",
            "2000 bind:1 file=/anon_hugepage\\040(deleted) huge anon=2 N1=2 kernelpagesize_kB=2048",
            "3000 bind:1 file=/lib/libc.so anon=1 dirty=1 N1=1 kernelpagesize_kB=4",
            "4000 bind:1 file=/lib/a\\040N5\\0759.so anon=1 mapped=500 N0=499 N1=1 kernelpagesize_kB=64",
            "5000 bind:1 file=/dev/shm/torch_1\\040(deleted) dirty=7 N0=7 kernelpagesize_kB=4",
            "6000 bind:1",
        ]
    )
    assert pages.private == {0: 40 * KIB, 1: (80 + 4096 + 4) * KIB}
    assert pages.files == {0: 499 * 64 * KIB, 1: 64 * KIB}
    assert pages.shared == {0: 28 * KIB}


def test_shared_memory_that_no_other_process_maps():
    pages = parse_pages(
        [
            "1000 default file=/dev/zero\\040(deleted) dirty=8 N1=8 kernelpagesize_kB=4",
            "2000 default file=/dev/shm/nccl-x dirty=5 mapmax=2 N0=5 kernelpagesize_kB=4",
        ]
    )
    assert (pages.shared, pages.shared_alone) == ({0: 20 * KIB, 1: 32 * KIB}, {1: 32 * KIB})
