"""How the parser's functions are compiled."""

from typing import Any

import numba

# No kernel allocates, so reference counting is off: it took most of the time of each small call.
_OPTIONS: dict[str, Any] = {"nogil": True, "_nrt": False, "no_cfunc_wrapper": True}

kernel = numba.njit(**_OPTIONS, cache=True)
# Python must not call these. Going without its entry points saves a third of the time to compile.
inner = numba.njit(**_OPTIONS, no_cpython_wrapper=True)
inlined = numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)
