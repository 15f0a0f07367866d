# cmake -S examples/cmake -B build/consumer -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.13)
project(consumer C CXX)
find_package(mpool 0.1 REQUIRED)

add_executable(hello ../hello.c)
target_link_libraries(hello mpool::mpool)

add_executable(hello_static ../hello.c)
target_link_libraries(hello_static mpool::static)

add_executable(containers ../containers.cpp)
target_compile_features(containers PRIVATE cxx_std_17)
target_link_libraries(containers mpool::mpool)
