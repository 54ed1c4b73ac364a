# The CPU kernels: one library for each instruction set, of which Python loads the best that runs.
cmake_minimum_required(VERSION 3.18)
project(xla_linalg LANGUAGES CXX)
find_package(Threads REQUIRED)
include(CheckCXXCompilerFlag)
option(WITH_AVX512 "On x86-64, build the kernels for AVX-512 too" ON)
set(BASELINE_LEVEL 3 CACHE STRING "How far to optimise the kernels for any processor")

set(package ${CMAKE_CURRENT_SOURCE_DIR}/backends/xla_linalg_backends)
set(sources single.cpp double.cpp fused.cpp fused_functions.cpp)
list(TRANSFORM sources PREPEND ${package}/cpu/native/)
# The routines' loops are over packs already. These passes copy them, or work on branches and
# integers, and took a third of the time to compile for no gain in speed.
set(idle_passes
  -fno-tree-loop-vectorize -fno-unswitch-loops -fno-version-loops-for-strides -fno-split-loops
  -fno-split-paths -fno-predictive-commoning -fno-ipa-cp-clone -fno-tree-vrp -fno-thread-jumps
  -fno-tree-partial-pre -fno-gcse -fno-gcse-after-reload -fno-schedule-insns2
)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(
    ${package}/cpu/native/single.cpp ${package}/cpu/native/double.cpp
    PROPERTIES COMPILE_OPTIONS "${idle_passes}"
  )
endif()

function(add_kernels name)
  add_library(${name} MODULE ${sources})
  # Named as extension modules are, so that Python's import system finds them.
  set_target_properties(${name} PROPERTIES PREFIX _ SUFFIX .so CXX_VISIBILITY_PRESET hidden)
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_include_directories(${name} PRIVATE ${package})
  target_compile_options(
    ${name} PRIVATE -include${package}/cpu/native/platform.hpp
    # A -ffast-math among the user's flags would lose NaNs.
    -O3 -fno-fast-math -fno-math-errno -ffp-contract=fast ${ARGN}
    -Wno-psabi  # No vector is passed across a library's boundary.
    $<$<CXX_COMPILER_ID:GNU>:--param=max-completely-peeled-insns=4000>
  )
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} DESTINATION xla_linalg_backends/cpu)
endfunction()

function(add_portable name)
  list(TRANSFORM ARGN PREPEND ${package}/cpu/native/ OUTPUT_VARIABLE files)
  add_library(${name} MODULE ${files})
  set_target_properties(${name} PROPERTIES PREFIX _ SUFFIX .so CXX_VISIBILITY_PRESET hidden)
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_compile_options(
    ${name} PRIVATE -include${package}/cpu/native/platform.hpp
    -O2 -ftree-vectorize -fno-fast-math -fno-math-errno
  )
  install(TARGETS ${name} DESTINATION xla_linalg_backends/cpu)
endfunction()

# It calls the LAPACK of NumPy or torch, which does the arithmetic, so one build serves all.
add_portable(lapack lapack/entries.cpp)
add_portable(accelerate accelerate/callers.cpp accelerate/gate.cpp accelerate/signs.cpp)
# It takes Python's functions from the interpreter that loads it.
target_link_options(accelerate PRIVATE $<$<PLATFORM_ID:Darwin>:LINKER:-undefined,dynamic_lookup>)

# The handlers of JAX's custom calls. They declare what they need of XLA and CUDA themselves.
add_library(foreign MODULE ${package}/jax/foreign/native/handlers.cpp)
set_target_properties(foreign PROPERTIES PREFIX _ SUFFIX .so CXX_VISIBILITY_PRESET hidden)
target_compile_features(foreign PRIVATE cxx_std_17)
target_compile_options(foreign PRIVATE -O1)
target_link_libraries(foreign PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS foreign DESTINATION xla_linalg_backends/cpu)

add_kernels(baseline -O${BASELINE_LEVEL})
target_sources(baseline PRIVATE ${package}/cpu/native/processor.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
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
