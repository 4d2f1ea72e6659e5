"""torchvision's operators. They run their CPU kernels, whose waits are not CUDA's."""

from syncbench._sim.rules.forms import Hides, Rule, Waits

_POOLS = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")

RULES: tuple[Rule, ...] = (
    Hides(
        " ".join(f"torchvision::{name} torchvision::_{name}_backward" for name in _POOLS),
        why="Their CUDA kernels have results of a known size.",
    ),
    Waits("torchvision::ps_roi_align", "explicit", why="Its forward kernel ends in a wait for the device."),
    Hides("torchvision::nms", why="Its one wait is counted for the whole."),
    Waits(
        "torchvision::nms",
        "shape",
        when=lambda call: call["dets"].numel(),
        why="The number of boxes that are kept is read.",
    ),
)
