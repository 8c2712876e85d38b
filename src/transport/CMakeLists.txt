gatherd_library(gatherd_transport
  address.cpp choice.cpp secret.cpp zmq/dealer.cpp zmq/probe.cpp zmq/router.cpp)
target_link_libraries(gatherd_transport PUBLIC gatherd_os PRIVATE gatherd_sodium gatherd_zmq)
