"""The ways to run a graph's nodes. Each module here registers its back end or its kernels, once `backends` finds it."""

from .define import Backend, Request, backends
