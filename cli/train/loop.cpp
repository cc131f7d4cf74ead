#include "train/loop.hpp"

#include <cmath>
#include <iostream>

#include <filesystem>
#include "falconet/error.hpp"
#include "files/file.hpp"
#include "message.hpp"
#include "platform/signals.hpp"
#include "train/display.hpp"
#include "train/place.hpp"

namespace falconet::cli {
namespace {

constexpr std::string_view history_header =
    "epoch,steps,loss,accuracy,validation_loss,validation_accuracy,seconds\n";

/// Two cells of CSV, which are empty where there is no figure.
std::string cells_of(const std::optional<Metrics>& metrics) {
  if (!metrics) return ",";
  return concat(metrics->loss, ",", metrics->accuracy ? concat(*metrics->accuracy) : "");
}

void print_plan(const Trainer& trainer, const Batches& training, const Batches& validation) {
  int64_t weights = 0;
  for (const TensorInfo& parameter : trainer.parameters()) weights += count_of(*parameter.shape);
  print(concat("training ", counted(weights, "weight"), " on ", counted(training.size(), "sample"),
               validation.size() > 0 ? concat(", validating on ", validation.size()) : ""));
}

/// A checkpoint may hold days of work, so a run that doesn't resume from one never replaces it.
void set_aside_earlier_checkpoint(const std::string& path) {
  namespace fs = std::filesystem;
  if (!fs::is_regular_file(path)) return;
  int number = 1;
  while (fs::exists(fs::symlink_status(concat(path, ".", number)))) ++number;
  const std::string kept = concat(path, ".", number);
  std::error_code error;
  fs::rename(path, kept, error);
  if (error) {
    fail("can't keep an earlier run's ", path, " as ", kept, ": ", error.message(),
         "; give another --checkpoint");
  }
  notice(concat("an earlier run's ", path, " is kept as ", kept,
                ": to continue that run, add --resume --checkpoint ", kept));
}

class Loop {
 public:
  Loop(Trainer& trainer, const Batches& training, const Batches& validation,
       const TrainOptions& settings)
      : trainer_(trainer),
        training_(training),
        validation_(validation),
        settings_(settings),
        batches_in_epoch_(training.count(settings.batch)),
        last_step_(std::min(settings.epochs * batches_in_epoch_,
                            settings.steps > 0 ? settings.steps : INT64_MAX)),
        place_(start()),
        display_(settings.epochs, batches_in_epoch_, last_step_ - trainer.steps()) {}

  void run() {
    write_history(place_.history);
    // An epoch may have been stopped between its last step and its validation.
    while (trainer_.steps() < last_step_ || place_.batches > 0) {
      watch_.restart();
      learn();
      const std::string row = report(validate());
      place_.seconds += watch_.seconds();
      const bool is_whole = place_.batches == batches_in_epoch_;
      write_history(place_.history + row);
      if (is_whole) {
        place_ = {place_.arrangement, place_.epoch + 1, 0, {}, 0, place_.history + row};
      }
      save();
      if (!is_whole) break;
    }
  }

 private:
  Place start() {
    Place fresh;
    fresh.arrangement =
        concat(counted(training_.size(), "sample"), " (checksum ", std::hex, training_.checksum(),
               std::dec, ") with --batch ", settings_.batch, " --seed ", settings_.trainer.seed);
    for (const auto& [key, value] : training_.normalisation()) {
      fresh.arrangement += concat(" --", key, " ", value);
    }
    if (!settings_.resume) return fresh;
    const std::string& path = settings_.checkpoint;
    Place saved = Place::from_text(trainer_.load(path), path);
    if (saved.arrangement != fresh.arrangement || saved.batches > batches_in_epoch_) {
      fail(path, " is from a run on ", saved.arrangement, ", but this one has ", fresh.arrangement,
           ": give the same data and options, or leave out --resume");
    }
    saved_step_ = trainer_.steps();
    print(concat("resuming from ", path, " after step ", saved_step_));
    return saved;
  }

  void learn() {
    const Indices order = shuffled(all_of(training_.size()), settings_.trainer.seed, place_.epoch);
    while (place_.batches < batches_in_epoch_ && trainer_.steps() < last_step_) {
      const Batch batch = load(training_, order, place_.batches);
      try {
        place_.tally.add(trainer_.step(batch.inputs, batch.targets, batch.weights), batch.weight,
                         batch.targets.shape()[0]);
      } catch (const Error& error) {
        give_up(concat("step ", trainer_.steps() + 1, " failed: ", error.what()));
      }
      display_.update(place_.epoch, ++place_.batches, place_.tally.mean().loss);
    }
  }

  std::optional<Metrics> validate() {
    if (validation_.size() == 0) return {};
    const Indices order = all_of(validation_.size());
    Tally tally;
    for (int64_t i = 0; i < validation_.count(settings_.batch); ++i) {
      const Batch batch = load(validation_, order, i);
      tally.add(trainer_.evaluate(batch.inputs, batch.targets, batch.weights), batch.weight,
                batch.targets.shape()[0]);
    }
    if (!std::isfinite(tally.loss)) {
      give_up("the validation loss is NaN or infinite: check that data, or lower --lr");
    }
    return tally.mean();
  }

  /// Between batches is where the run can stop, and later go on.
  Batch load(const Batches& batches, const Indices& order, int64_t index) {
    if (const int number = platform::pending_stop_signal()) {
      notice(pause());
      platform::exit_by_signal(number);
    }
    const auto rest = std::span(order).subspan(index * settings_.batch);
    try {
      return batches.load(rest.first(std::min<size_t>(rest.size(), settings_.batch)));
    } catch (const std::runtime_error& error) {
      if (trainer_.steps() > 0) notice(pause());
      fail(error.what());
    }
  }

  std::string pause() {
    display_.clear();
    place_.seconds += watch_.seconds();
    save();
    return concat("stopped after step ", saved_step_, " and saved ", settings_.checkpoint,
                  ": add --resume to continue");
  }

  /// The weights may have gone astray already, so they aren't saved.
  [[noreturn]] void give_up(const std::string& cause) const {
    if (saved_step_ < 0) fail(cause);
    fail(cause, "\n  The last good checkpoint, ", settings_.checkpoint, ", is from step ",
         saved_step_);
  }

  /// Prints the epoch's line, and gives its row of the history.
  std::string report(const std::optional<Metrics>& validated) {
    const Metrics trained = place_.tally.mean();
    const double seconds = place_.seconds + watch_.seconds();
    display_.clear();
    print(concat("epoch ", place_.epoch, "/", settings_.epochs, ": ", describe(trained),
                 validated ? concat("; validation ", describe(*validated)) : "", "; ",
                 describe_time(seconds)));
    std::cout.flush();
    return concat(place_.epoch, ",", trainer_.steps(), ",", cells_of(trained), ",",
                  cells_of(validated), ",", seconds, "\n");
  }

  void write_history(const std::string& rows) const {
    write_file(settings_.history, concat(history_header, rows));
  }

  void save() {
    if (saved_step_ < 0) set_aside_earlier_checkpoint(settings_.checkpoint);
    trainer_.save(settings_.checkpoint, place_.to_text());
    saved_step_ = trainer_.steps();
  }

  Trainer& trainer_;
  const Batches& training_;
  const Batches& validation_;
  const TrainOptions& settings_;
  int64_t batches_in_epoch_;
  int64_t last_step_;
  /// That of this run's last checkpoint, or -1.
  int64_t saved_step_ = -1;
  Place place_;
  Display display_;
  Stopwatch watch_;
};

}  // namespace

void run_epochs(Trainer& trainer, const Batches& training, const Batches& validation,
                const TrainOptions& settings) {
  Loop loop(trainer, training, validation, settings);
  print_plan(trainer, training, validation);
  platform::defer_stop_signals();
  std::cout.flush();
  loop.run();
}

}  // namespace falconet::cli
