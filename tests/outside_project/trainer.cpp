// A project that knows gatherd only as an installed package.
#include <gatherd/gatherd.h>

#include <iostream>

int main() try {
  auto worker = gatherd::connect();
  std::cout << worker.reduce({{"x", 1 + (2 * worker.rank())}}, {.step = 0, .phase = "val"})
                   .at("x")
                   .number()
            << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
