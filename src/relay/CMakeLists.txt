gatherd_library(gatherd_relay node.cpp relay.cpp)
target_link_libraries(gatherd_relay PUBLIC gatherd_launch)
