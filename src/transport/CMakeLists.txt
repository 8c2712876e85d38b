gatherd_library(gatherd_transport
  address.cpp choice.cpp secret.cpp
  local/channel.cpp local/lane_listener.cpp local/lane_socket.cpp local/spool.cpp
  local/worker_lane.cpp
  zmq/dealer.cpp zmq/probe.cpp zmq/router.cpp)
target_link_libraries(gatherd_transport PUBLIC gatherd_os PRIVATE gatherd_sodium gatherd_zmq)
