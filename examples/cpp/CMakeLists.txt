cmake_minimum_required(VERSION 3.25)
project(run_model LANGUAGES CXX)

find_package(myops REQUIRED)

add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE myops::myops)
