// Two operators on torch's stable ABI, on which many of vLLM's kernels are built.

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

using torch::stable::Tensor;

Tensor allocate_like(Tensor model) { return torch::stable::empty_like(model); }

Tensor fail_otherwise(Tensor vector) { return torch::stable::transpose(vector, 0, 9); }

STABLE_TORCH_LIBRARY(stable_kernels, library) {
  library.def("allocate_like(Tensor model) -> Tensor");
  library.def("fail_otherwise(Tensor vector) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(stable_kernels, CompositeImplicitAutograd, library) {
  library.impl("allocate_like", TORCH_BOX(&allocate_like));
  library.impl("fail_otherwise", TORCH_BOX(&fail_otherwise));
}
