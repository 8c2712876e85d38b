#pragma once

// The part of CUDA's driver API that the shim uses, for the test double. The names are NVIDIA's.
// NOLINTBEGIN(readability-identifier-naming, performance-enum-size)
enum CUresult { CUDA_SUCCESS = 0, CUDA_ERROR_INVALID_VALUE = 1 };
enum CUpointer_attribute { CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9 };
enum CUstreamCaptureMode { CU_STREAM_CAPTURE_MODE_GLOBAL = 0, CU_STREAM_CAPTURE_MODE_RELAXED = 2 };
using CUcontext = struct CUctx_st*;
using CUdevice = int;
using CUdeviceptr = unsigned long long;

CUresult cuInit(unsigned flags);
CUresult cuCtxGetCurrent(CUcontext* context);
CUresult cuCtxGetDevice(CUdevice* device);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode);
CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address);
// NOLINTEND(readability-identifier-naming, performance-enum-size)
