"""Kernels in C that skip work whose result is known. Nothing is approximated.

**Patches.** Most of an Atari screen stands still. Where a convolution's window, its patch, sees the
same pixels as in the image before, it has the same output. That output is computed once. Its
gradient is the sum over the images that share it, so the backward pass also runs once. The learner
compares each image of a batch with the one before it. A policy compares its batch with that of its
previous call. An output follows from its patch and the weights alone, so what a policy remembers
changes no bit. `maps.h` finds the patches that changed, `arithmetic.h` computes one layer on them,
`passes.c` goes through a stack of layers, and `patches` offers that to JAX.

**Products.** A dense layer between two ReLUs mostly multiplies by zero. `products.c` skips those
products, and `products` offers it to JAX.

`library` compiles the C files.
"""
