"""A random generator that counts its draws as CUDA's does, since the V1 runner takes some back."""

import torch

_exponential = torch.Tensor.exponential_


class Generator(torch.Generator):
    offset = 0

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        self.offset = offset

    get_state, set_state = get_offset, set_offset


def _draw(tensor, generator=None):
    if isinstance(generator, Generator):
        generator.offset += 4
        generator = Generator().manual_seed(generator.initial_seed() * 1000 + generator.offset)
    return _exponential(tensor, generator=generator)


def install():
    torch.Generator, torch.Tensor.exponential_ = Generator, _draw
