// Prints the numbers of the tokens that a language model puts after a prompt.
//
//     generate MODEL COUNT TOKEN...

#include <cstdio>
#include <falconet/decoder.hpp>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  if (argc < 4) {
    std::fputs("usage: generate MODEL COUNT TOKEN...\n", stderr);
    return 2;
  }
  try {
    const int count = std::stoi(argv[2]);
    std::vector<falconet::Token> prompt;
    for (int i = 3; i < argc; ++i) prompt.push_back(std::stoi(argv[i]));

    falconet::Decoder decoder(argv[1], {.session = {.threads = 2}});
    for (const falconet::Token token : decoder.generate(prompt, {.max_tokens = count})) {
      std::printf("%d\n", token);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
