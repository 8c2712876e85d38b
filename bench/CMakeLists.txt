gatherd_executable(bare_zmq bare_zmq.cpp)
target_link_libraries(bare_zmq PRIVATE gatherd_zmq)
