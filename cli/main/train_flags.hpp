#pragma once

// The flags of `falconet train`. Only main.cpp includes this, so that CLI11 is compiled once.

#include <CLI/CLI.hpp>

#include "main/real_range.hpp"
#include "train/command.hpp"

namespace falconet::cli {

constexpr const char* train_examples = R"(Examples:
  falconet train --mlp 784,1024,512,10 --data /usr/share/datasets/fashion-mnist --epochs 2 -o net.onnx
  falconet train mobilenet.tflite --new-classifier --data photos -o mine.tflite
  falconet train model.onnx --data data.npz --optimiser adamw --lr 0.001 -o tuned.onnx --resume)";

inline void add_learning_options(CLI::App& command, TrainOptions& settings) {
  TrainerOptions& trainer = settings.trainer;
  const auto add = [&](const char* name, auto& value, const char* text, const char* purpose) {
    return command.add_option(name, value, purpose)->option_text(text)->group("Learning");
  };
  const auto one_of = [](std::vector<std::string> names) {
    return CLI::IsMember(std::move(names), CLI::ignore_case);
  };
  const CLI::Range count(1, 1'000'000'000);
  add("--epochs", settings.epochs, "N", "Passes over the data (default 5)")->check(count);
  add("--steps", settings.steps, "N", "Stops early, after this many batches in all")->check(count);
  add("--batch", settings.batch, "N", "Samples in a step (default 100)")->check(count);
  add("--loss", trainer.loss, "NAME", "cross_entropy (default), binary_cross_entropy or mse")
      ->transform(one_of({"cross_entropy", "binary_cross_entropy", "mse"}))
      ->excludes("--mlp");
  add("--optimiser,--optimizer", trainer.optimiser, "NAME", "sgd (default) or adamw")
      ->transform(one_of({"sgd", "adamw"}));
  add("--lr,--learning-rate", trainer.learning_rate, "R", "The learning rate (default 0.01)");
  add("--momentum", trainer.momentum, "M", "Also AdamW's first beta (default 0.9)");
  add("--weight-decay", trainer.weight_decay, "D", "Default 0");
  add("--clip", trainer.clip_norm, "NORM", "Scales the gradients down to this norm");
  add("--accumulate", trainer.accumulate, "N", "Updates once in N batches")->check(count);
  add("--schedule", trainer.schedule, "NAME", "constant (default), or falling: linear or cosine")
      ->transform(one_of({"constant", "linear", "cosine"}));
  add("--warmup", trainer.warmup_steps, "N", "Steps over which the rate rises from 0");
  add("--train", trainer.train, "PATTERN ...", "The weights or layers to train, with * and ?");
  add("--freeze", trainer.freeze, "PATTERN ...", "Those to leave as they are");
  add("--seed", trainer.seed, "N", "Decides new weights, the split and the order (default 0)");
}

inline void add_train_options(CLI::App& command, Options& options, TrainOptions& settings) {
  command.get_option("MODEL")->required(false);
  command.add_option("--mlp", settings.mlp, "Starts from a new dense network instead of a MODEL")
      ->delimiter(',')
      ->excludes("MODEL")
      ->option_text("INPUTS,HIDDEN...,CLASSES");
  command
      .add_flag("--new-classifier", settings.new_classifier,
                "Replaces the last layer with one for the data's classes")
      ->excludes("--mlp");
  command
      .add_option("--data", settings.data,
                  "A folder of IDX files, a .npz, or a folder of images with a subfolder a class")
      ->required()
      ->option_text("PATH");
  command.add_option("--validation", settings.validation, "Other data to validate on")
      ->option_text("PATH");
  command
      .add_option("--split", settings.split,
                  "The share to hold out where the data has no such part (default 0.1)")
      ->check(real_range(0, 0.9))
      ->excludes("--validation")
      ->option_text("F");
  command.add_option("--labels", options.labels, "The classes' names, one a line")
      ->option_text("FILE");
  command
      .add_option("-o,--output", options.output, "The trained model: .onnx, or .tflite if MODEL is")
      ->required()
      ->option_text("FILE");
  command.add_option("--history", settings.history, "Default: the output's name with .csv")
      ->option_text("FILE");
  command
      .add_option("--checkpoint", settings.checkpoint,
                  "Default: the output's name with .checkpoint")
      ->option_text("FILE");
  command.add_flag("--resume", settings.resume, "Continues from the checkpoint");
  add_learning_options(command, settings);
}

}  // namespace falconet::cli
