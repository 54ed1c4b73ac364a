# The CPU kernels: one library for each instruction set, of which Python loads the best that runs.
# They use GCC's vector extensions, so they need g++, clang++ or clang-cl.
cmake_minimum_required(VERSION 3.18)
project(xla_linalg LANGUAGES CXX)
find_package(Threads REQUIRED)
include(CheckCXXCompilerFlag)
include(CheckCXXSymbolExists)
option(WITH_AVX512 "On x86-64, build the kernels for AVX-512 too" ON)
option(QUICK_BASELINE "Build the kernels for any processor sooner, and let them run slower" OFF)

set(package ${CMAKE_CURRENT_SOURCE_DIR}/backends/xla_linalg_backends)
set(native ${package}/cpu/native)
# Named as extension modules are, so that Python's import system finds them.
set(CMAKE_SHARED_MODULE_PREFIX _)
if(WIN32)
  set(CMAKE_SHARED_MODULE_SUFFIX .pyd)
endif()
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Python on Windows comes without the C++ runtime.
set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)

# add_native(name SOURCES files... FLAGS flags...), with the flags in GCC's spelling.
function(add_native name)
  cmake_parse_arguments(PARSE_ARGV 1 "" "" "" "SOURCES;FLAGS")
  list(TRANSFORM _SOURCES PREPEND ${native}/)
  add_library(${name} MODULE ${_SOURCES})
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_include_directories(${name} PRIVATE ${package})
  # A -ffast-math among the user's flags would lose NaNs. Only C's types cross a boundary.
  set(flags -include${native}/platform.hpp -fno-fast-math -fno-math-errno -Wno-psabi ${_FLAGS})
  if(MSVC)
    list(TRANSFORM flags PREPEND /clang:)
    list(APPEND flags /permissive-)
  endif()
  target_compile_options(${name} PRIVATE ${flags})
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} DESTINATION xla_linalg_backends/cpu)
endfunction()

function(add_kernels name)
  add_native(
    ${name} SOURCES single.cpp double.cpp fused.cpp fused_functions.cpp
    FLAGS -O3 -ffp-contract=fast ${compiler_flags} ${ARGN}
  )
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(compiler_flags --param=max-completely-peeled-insns=4000)
  # The routines' loops are over packs already. These passes copy them, or work on branches and
  # integers, and took a third of the time to compile for no gain in speed.
  set(idle_passes
    -fno-tree-loop-vectorize -fno-unswitch-loops -fno-version-loops-for-strides -fno-split-loops
    -fno-split-paths -fno-predictive-commoning -fno-ipa-cp-clone -fno-tree-vrp -fno-thread-jumps
    -fno-tree-partial-pre -fno-gcse -fno-gcse-after-reload -fno-schedule-insns2
  )
  set_source_files_properties(
    ${native}/single.cpp ${native}/double.cpp PROPERTIES COMPILE_OPTIONS "${idle_passes}"
  )
else()
  # Clang drops `may_alias` from a type that `auto` deduces, and a fused program's slots need it.
  set(compiler_flags -fno-strict-aliasing)
  # The headers ask a GPU's compiler to unroll loops whose lengths are not known here.
  list(APPEND compiler_flags -Wno-pass-failed)
endif()

# It calls the LAPACK of NumPy or torch, which does the arithmetic, so one build serves all.
add_native(lapack SOURCES lapack/entries.cpp FLAGS -O2 -ftree-vectorize)

# It takes Python's functions from the interpreter that loads it. On Windows it would have to name
# one version's DLL, so there `accelerate` does that work in Python.
if(NOT WIN32)
  add_native(
    accelerate SOURCES accelerate/callers.cpp accelerate/gate.cpp accelerate/signs.cpp
    FLAGS -O2 -ftree-vectorize
  )
  target_link_options(accelerate PRIVATE $<$<PLATFORM_ID:Darwin>:LINKER:-undefined,dynamic_lookup>)
endif()

# The handlers of JAX's custom calls. They declare what they need of XLA and CUDA themselves.
add_native(foreign SOURCES ../../jax/foreign/native/handlers.cpp FLAGS -O1)
target_link_libraries(foreign PRIVATE ${CMAKE_DL_LIBS})

if(QUICK_BASELINE)
  set(baseline_flags -O1 -DQUICK_BUILD)
endif()
add_kernels(baseline ${baseline_flags})
target_sources(baseline PRIVATE ${native}/processor.cpp)
# The compiler knows the target. CMAKE_SYSTEM_PROCESSOR is the host's when a Mac cross-compiles.
check_cxx_symbol_exists(__x86_64__ "" is_x86_64)
if(is_x86_64)
  # GCC copies a struct of vectors in 16-byte pieces, and a whole vector's load then stalls on them.
  check_cxx_compiler_flag(-mmove-max=256 has_wide_moves)
  if(has_wide_moves)
    set(moves_256 -mmove-max=256 -mstore-max=256)
    set(moves_512 -mmove-max=512 -mstore-max=512)
  endif()
  add_kernels(avx2 -mavx2 -mfma ${moves_256})
  if(WITH_AVX512)
    add_kernels(avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl ${moves_512})
  endif()
endif()
