"""What this machine's processor can do."""

from llvmlite.binding import get_host_cpu_features


def has_int8_dot_product() -> bool:
    """Without these instructions, 8-bit products gain little over fp32."""
    features = get_host_cpu_features()
    return any(features.get(name) for name in ("avx512vnni", "avxvnni", "dotprod"))
