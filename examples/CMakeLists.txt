# cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.18)
project(graphfeed_examples CXX)

option(WITH_TORCH "Build graphsage. Add torch.utils.cmake_prefix_path to CMAKE_PREFIX_PATH.")
option(WITH_PYTHON "Build python_host. Python_EXECUTABLE selects the interpreter.")

find_package(graphfeed 0.1 REQUIRED)

add_executable(loader loader.cpp)
target_link_libraries(loader graphfeed::graphfeed)

add_executable(loader_static loader.cpp)
target_link_libraries(loader_static graphfeed::static)

if(WITH_TORCH)
  find_package(Torch REQUIRED)
  add_executable(graphsage graphsage.cpp)
  target_link_libraries(graphsage graphfeed::graphfeed ${TORCH_LIBRARIES})
  if(TARGET torch_cuda)
    target_compile_definitions(graphsage PRIVATE WITH_CUDA)
  endif()
endif()

if(WITH_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Embed)
  add_executable(python_host python_host.cpp)
  target_link_libraries(python_host graphfeed::graphfeed Python::Python ${CMAKE_DL_LIBS})
  target_compile_definitions(python_host PRIVATE PYTHON_EXECUTABLE="${Python_EXECUTABLE}")
  # In a position-dependent executable, dladdr would find a stub rather than the library.
  target_compile_options(python_host PRIVATE -fPIC)
endif()
