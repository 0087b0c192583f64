"""Reading and ordering PCI addresses, and telling a GPU from other PCI devices."""

NVIDIA, AMD, AMAZON, INTEL, HABANA = 0x10DE, 0x1002, 0x1D0F, 0x8086, 0x1DA3  # Vendor ids.

# AMD's vendor id also covers server boards' VGA chips (Rage XL, Radeon 7000, ES1000) and CPUs' built-in displays.
_AMD_DISPLAYS = (0x4752, 0x5159, 0x515E, 0x5969, 0x13C0, 0x164E)


def address_numbers(text: str) -> tuple[int, ...]:
    """Domain, bus, device and function. A missing domain is 0."""
    head, _, function = text.strip().lower().rpartition(".")
    fields = [*head.split(":"), function]
    if len(fields) == 3:
        fields.insert(0, "0")
    if len(fields) == 4 and all(0 < len(field) <= 8 and not field.strip("0123456789abcdef") for field in fields):
        numbers = tuple(int(field, 16) for field in fields)
        if numbers[1] < 256 and numbers[2] < 32 and numbers[3] < 8:
            return numbers
    raise ValueError(f"{text[:40]!r} is not a PCI address such as 0000:18:00.0")


def normalize_address(text: str) -> str:
    """The address as sysfs spells it: NVML's `00000018:01:00.0` is `0018:01:00.0`."""
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*address_numbers(text))


def address_order(address: str | None) -> tuple[int, ...]:
    return address_numbers(address) if address else ()


def is_gpu(vendor: int, pci_class: int, device: int | None) -> bool:
    """`pci_class` is the 16-bit class and subclass. NVIDIA's vendor id also covers NVSwitches, whose class is 0680."""
    if vendor == NVIDIA:
        return pci_class in (0x0300, 0x0302)
    return vendor == AMD and pci_class in (0x0300, 0x0302, 0x0380, 0x1200) and device not in _AMD_DISPLAYS
