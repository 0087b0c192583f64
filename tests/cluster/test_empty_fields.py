"""A field that is left empty in YAML is null, which Kubernetes takes for an absent field."""

import pytest

from nemo_numa._cluster.dra.claims import Allocation, DeviceOption, _PodWithClaims
from nemo_numa._cluster.model.trainjob import _Runtime
from nemo_numa._files.validation import validate
from nemo_numa._rank.errors import InputError


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (_PodWithClaims, {"spec": {"resourceClaims": None}, "status": {"resourceClaimStatuses": None}}),
        (Allocation, {"devices": {"results": None}}),
        (_Runtime, {"spec": {"template": {"spec": {"replicatedJobs": None}}}}),
        (_Runtime, {"spec": {"template": None}}),
    ],
)
def test_null_within_a_section_is_absent(schema, value):
    assert validate(schema, value, "pod.yaml") == validate(schema, {}, "pod.yaml")


def test_a_level_on_the_way_to_a_field_must_be_a_mapping():
    with pytest.raises(InputError, match=r"spec\.template\.spec is a list, but must be a mapping"):
        validate(_Runtime, {"spec": {"template": {"spec": []}}}, "runtime.yaml")


def test_wrong_choice_is_worded_plainly():
    with pytest.raises(InputError, match="allocationMode is 'Some', but must be 'ExactCount' or 'All'"):
        validate(DeviceOption, {"name": "gpu", "deviceClassName": "gpu", "allocationMode": "Some"}, "claim.yaml")
