"""What a fit took of a GPU."""

import torch


def reset_gpu_usage() -> None:
    """Also hands cached memory back, which other processes on the GPU may need."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        for device in range(torch.cuda.device_count()):
            torch.cuda.reset_peak_memory_stats(device)


def gpu_usage() -> tuple[str, int] | None:
    """The name of the busiest GPU and its peak in bytes since the last reset, or None if none was used."""
    if not torch.cuda.is_initialized():
        return None
    peak, device = max((torch.cuda.max_memory_allocated(device), device) for device in range(torch.cuda.device_count()))
    return (torch.cuda.get_device_name(device), peak) if peak else None
