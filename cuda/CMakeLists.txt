if(NOT TARGET cupti_headers)
  return()
endif()

add_library(oddrank_cuda OBJECT
  activity.cpp
  cupti_client.cpp
  cupti_library.cpp
  memory_callbacks.cpp
  order_callbacks.cpp
  work_callbacks.cpp)
target_link_libraries(oddrank_cuda PRIVATE oddrank_recorder oddrank_guest cupti_headers)
