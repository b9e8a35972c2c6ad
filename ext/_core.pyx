"""The importer that makes the modules linked into this shared object its submodules."""
import sys
from importlib.machinery import ModuleSpec

from cpython.object cimport PyObject


cdef extern from "Python.h":
    ctypedef struct PyModuleDef
    object PyModule_FromDefAndSpec(PyModuleDef* definition, object spec)
    PyModuleDef* PyModule_GetDef(object module) except? NULL
    int PyModule_ExecDef(object module, PyModuleDef* definition) except -1


cdef extern from "linked_modules.h":  # Written by setup.py.
    ctypedef struct LinkedModule:
        const char* name
        PyObject* (*init)() except NULL
    const LinkedModule LINKED_MODULES[]
    const int LINKED_MODULE_COUNT


cdef dict positions = {LINKED_MODULES[i].name.decode(): i for i in range(LINKED_MODULE_COUNT)}
cdef set packages = {name.rsplit(".", depth)[0] for name in positions for depth in range(1, name.count(".") - 1)}


def linked_families(device_type):
    """The names of a device's kernel modules."""
    prefix = f"{__name__}.{device_type}."
    return [name.removeprefix(prefix) for name in positions if name.startswith(prefix) and f"{prefix}_" not in name]


class _LinkedImporter:
    def find_spec(self, name, path=None, target=None):
        if name not in positions and name not in packages:
            return None
        return ModuleSpec(name, self, origin=__file__, is_package=name in packages)

    def create_module(self, spec):
        if spec.name in packages:
            return None
        cdef int position = positions[spec.name]
        return PyModule_FromDefAndSpec(<PyModuleDef*>LINKED_MODULES[position].init(), spec)

    def exec_module(self, module):
        if module.__name__ not in packages:
            PyModule_ExecDef(module, PyModule_GetDef(module))


globals()["__path__"] = []  # Only a package may have submodules.
sys.meta_path.insert(0, _LinkedImporter())
