"""The block kernel: the k largest inner products of some queries with some vectors."""

import torch
from torch import Tensor

_FAISS_GPU_K = 2048
_PRODUCTS = 1 << 28


def kernel_name(device: torch.device, k: int) -> str:
    import faiss

    if device.type != "cuda":
        return "faiss-cpu"
    return "faiss-gpu" if faiss.get_num_gpus() and k <= _FAISS_GPU_K else "torch"


class Kernel:
    def __init__(self, device: torch.device, k: int) -> None:
        import faiss

        self.name, self._device, self._k = kernel_name(device, k), device, k
        self._resources = faiss.StandardGpuResources() if self.name == "faiss-gpu" else None

    def __call__(self, queries: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Products [M, k] in falling order and their places in `vectors`, on the CPU.

        Fewer than k columns come back if there are fewer vectors.
        """
        import faiss

        k = min(self._k, len(vectors))
        if not k or not len(queries):
            return torch.empty(len(queries), k), torch.empty(len(queries), k, dtype=torch.int64)
        if self.name == "torch":
            base = vectors.to(self._device).float().T
            parts = queries.to(self._device).float().split(max(1, _PRODUCTS // len(vectors)))
            values, places = zip(*((part @ base).topk(k) for part in parts), strict=True)
            return torch.cat(values).cpu(), torch.cat(places).cpu()
        arguments = queries.float().numpy(), vectors.float().numpy(), k
        if self._resources:
            found = faiss.knn_gpu(
                self._resources,
                *arguments,
                metric=faiss.METRIC_INNER_PRODUCT,
                device=self._device.index,
            )
        else:
            found = faiss.knn(*arguments, metric=faiss.METRIC_INNER_PRODUCT)
        return torch.from_numpy(found[0]), torch.from_numpy(found[1])
