// A guest in C++, which test_guests.py runs beside one in another language.
#include <span>

#include "gatherd/gatherd.h"

int main(int argc, char** argv) try {
  auto guest = gatherd::guest({.dir = std::span(argv, argc).back(), .name = "cpp"});
  guest.log({{"reward", 1.0}}, 5);
  return guest.flush() ? 0 : 1;
} catch (...) {
  return 2;
}
