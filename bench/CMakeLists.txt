gatherd_executable(bare_zmq bare_zmq.cpp)
target_link_libraries(bare_zmq PRIVATE gatherd_zmq)

gatherd_executable(many_workers many_workers.cpp)
target_link_libraries(many_workers PRIVATE gatherd::client)

gatherd_executable(verdict_time verdict_time.cpp)
target_link_libraries(verdict_time PRIVATE gatherd_core gatherd_os)

gatherd_executable(simulated_ranks simulated_ranks.cpp)
target_link_libraries(simulated_ranks PRIVATE gatherd_core gatherd_os)

gatherd_executable(simulated_tree simulated_tree.cpp)
target_link_libraries(simulated_tree PRIVATE gatherd_core gatherd_os)

gatherd_executable(relayed_workers relayed_workers.cpp)
target_link_libraries(relayed_workers PRIVATE gatherd::client)
