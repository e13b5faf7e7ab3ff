"""What this machine's processor can do."""

from llvmlite.binding import get_host_cpu_features


def has_int8_dot_product() -> bool:
    """Without these instructions, 8-bit products gain little over fp32."""
    features = get_host_cpu_features()
    return any(features.get(name) for name in ("avx512vnni", "avxvnni", "dotprod"))


def portable_target() -> str:
    """A class of processors that this one is of, and whose members can share compiled code."""
    features = get_host_cpu_features()
    of_v3 = "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"
    return "x86-64-v3" if all(features.get(name) for name in of_v3) else "generic"
