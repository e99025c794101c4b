"""Properties built in code, in the vocabulary of DNNP files. `boxrl.check` takes them in place of a file."""

from boxrl.spec.dnnp.vocabulary import *  # noqa: F403
from boxrl.spec.dnnp.vocabulary import __all__ as __all__
