"""Convolutions that compute only where the picture has changed.

Most of an Atari screen stands still. Where a layer's window, its patch, sees the same pixels as
in the image before, it has the same output. That output is computed once. Its gradient is the sum
over the images that share it, so the backward pass also runs once. Nothing is approximated: the
outputs and the weights' gradients are those of the whole convolutions, up to the order of sums.

The learner compares each image of a batch with the one before it. A policy compares its batch with
that of its previous call. An output follows from its patch and the weights alone, so what a policy
remembers changes no bit.

`maps.h` finds the patches that changed, `arithmetic.h` computes one layer on them, and `passes.c`
goes through a stack of layers. `library` compiles these, and `function` offers them to JAX.
"""
