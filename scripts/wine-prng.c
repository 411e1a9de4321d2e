// Rust's standard library imports ProcessPrng from bcryptprimitives.dll, which Debian 12's wine 8.0 does not have.
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, (ULONG)size); }
