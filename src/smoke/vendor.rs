//! What the three BLAS libraries call things. Tests check each name and number against the vendors' headers.

use crate::base::error::{Result, error};

pub struct BlasVendor {
    /// The library's file is `lib<name>.so`.
    pub name: &'static str,
    pub is_nvidia: bool,
    pub create: &'static str,
    pub destroy: &'static str,
    pub stream: &'static str,
    /// The functions that read the math mode and the atomics mode.
    pub query: [&'static str; 2],
    /// The functions that set the math mode and the atomics mode.
    pub update: [&'static str; 2],
    pub gemm: &'static str,
    pub axpy: &'static str,
    pub no_transpose: i32,
    pub fast_math: i32,
    /// AMD has no pedantic mode, so its default stands in.
    pub pedantic_math: i32,
    pub not_supported: i32,
}

pub const CUDA_R_32F: i32 = 0;
pub const CUBLAS_COMPUTE_32F: i32 = 68;
pub const CUBLAS_COMPUTE_32F_PEDANTIC: i32 = 69;
pub const CUBLAS_GEMM_DEFAULT: i32 = -1;

pub static VENDORS: [BlasVendor; 3] = [
    BlasVendor {
        name: "rocblas",
        is_nvidia: false,
        create: "rocblas_create_handle",
        destroy: "rocblas_destroy_handle",
        stream: "rocblas_get_stream",
        query: ["rocblas_get_math_mode", "rocblas_get_atomics_mode"],
        update: ["rocblas_set_math_mode", "rocblas_set_atomics_mode"],
        gemm: "rocblas_sgemm",
        axpy: "rocblas_saxpy",
        no_transpose: 111,
        fast_math: 1,
        pedantic_math: 0,
        not_supported: 2,
    },
    BlasVendor {
        name: "hipblas",
        is_nvidia: false,
        create: "hipblasCreate",
        destroy: "hipblasDestroy",
        stream: "hipblasGetStream",
        query: ["hipblasGetMathMode", "hipblasGetAtomicsMode"],
        update: ["hipblasSetMathMode", "hipblasSetAtomicsMode"],
        // The symbol `hipblasGemmEx` takes other type codes in hipBLAS 2 than in 3.
        gemm: "hipblasSgemm",
        axpy: "hipblasSaxpy",
        no_transpose: 111,
        fast_math: 1,
        pedantic_math: 0,
        not_supported: 7,
    },
    BlasVendor {
        name: "cublas",
        is_nvidia: true,
        create: "cublasCreate_v2",
        destroy: "cublasDestroy_v2",
        stream: "cublasGetStream_v2",
        query: ["cublasGetMathMode", "cublasGetAtomicsMode"],
        update: ["cublasSetMathMode", "cublasSetAtomicsMode"],
        gemm: "cublasGemmEx",
        axpy: "cublasSaxpy_v2",
        no_transpose: 0,
        fast_math: 3,
        pedantic_math: 2,
        not_supported: 15,
    },
];

/// Libraries that the BLAS libraries load, and that must come from the same tree if it has them.
pub const COMPANIONS: [&str; 9] =
    ["rocblas", "hipblas", "hipblaslt", "amdhip64", "hsa-runtime64", "rocm_kpack", "cublas", "cublasLt", "cudart"];

/// Environment variables that change which kernel runs.
pub const VARIABLES: [&str; 4] =
    ["NVIDIA_TF32_OVERRIDE", "CUBLAS_WORKSPACE_CONFIG", "ROCBLAS_USE_HIPBLASLT", "ROCBLAS_DEFAULT_ATOMICS_MODE"];

/// Environment variables that name the files that kernels come from, which would then be the same for both sides.
pub const PATH_VARIABLES: [&str; 4] =
    ["ROCBLAS_TENSILE_LIBPATH", "HIPBLASLT_TENSILE_LIBPATH", "ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX"];

pub fn named(name: &str) -> Result<&'static BlasVendor> {
    let found = VENDORS.iter().find(|vendor| vendor.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| error!(InvalidArgument, "'{name}' is not rocblas, hipblas or cublas"))
}
