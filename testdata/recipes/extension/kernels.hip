#include "bare_hip.h"

extern "C" __global__ void fill(float *out) { *out = 1; }

#ifndef __HIP_DEVICE_COMPILE__
#include <Python.h>

static PyObject *launch(PyObject *, PyObject *) {
  fill<<<1, 1>>>(nullptr);
  return PyUnicode_FromString("kernel");
}

static PyMethodDef methods[] = {{"launch", launch, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_kernels", nullptr, -1, methods};

PyMODINIT_FUNC PyInit__kernels() { return PyModule_Create(&module); }
#endif
