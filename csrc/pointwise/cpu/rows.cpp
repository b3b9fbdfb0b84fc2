#include <myops/pointwise/cpu/row_tiling.h>
#include <myops/pointwise/cpu/rows.h>
#include <myops/pointwise/cpu/staging.h>
#include <myops/pointwise/cpu/sums.h>
#include <myops/pointwise/cpu/tile_function.h>
#include <myops/runtime/parallel.h>

#include <deque>
#include <numeric>

namespace myops::pointwise::cpu {
namespace {

using Result = formula::Stage::Result;

constexpr int64_t kRowsSummedNarrowly = 32;

// One thread's buffers, and its walk over tiles.
template <class T>
class RowWorker {
 public:
  RowWorker(const Plan& plan, const RowTiling& tiling, const formula::Stages& all,
            std::span<const RowStage> stages)
      : plan_(plan),
        tiling_(tiling),
        stages_(stages),
        staging_(PerIsa<Staging>::of<void>().current()),
        flush_(plan.is_derivative ? std::optional(true) : std::nullopt),
        values_(all.varies.size()),
        outputs_(plan.results) {
    size_t most_operands = 0;
    for (const auto& [stage, is_wanted, method] : stages) {
      most_operands = std::max(most_operands, stage.sources.size() + stage.results.size());
      for (const int value : stage.sources) {
        values_[value].form = all.varies[value] == 0 ? Form::by_row
                              : value < plan.sources ? form_of(plan.operands[value])
                                                     : Form::elements;
      }
      for (size_t r = 0; r < stage.results.size(); ++r) {
        if (!is_wanted[r] || stage.results[r].kind != Result::output) continue;
        const Operand& result = result_operand(stage.results[r].target);
        const bool adds_up_rows = tiling.has_row_loops && result.summed && result.strides[1] == 0;
        outputs_[stage.results[r].target].form = stage.varies == 0 ? Form::by_row
                                                 : adds_up_rows    ? Form::repeated
                                                                   : Form::elements;
      }
    }
    // A stage that only passes its sources on has no loop, so each must be a whole row.
    for (const auto& [stage, is_wanted, method] : stages) {
      for (const int value : stage.sources) {
        if (stage.only_passes_sources() && values_[value].form == Form::uniform)
          values_[value].form = Form::repeated;
      }
    }
    allocate(most_operands);
    converts_ = std::any_of(plan.operands, plan.operands + plan.operand_count(),
                            [](const Operand& own) { return size_of(own.type) == 2; });
    for (const RowStage& stage : stages) {
      describe_operands(stage);
      functions_.emplace_back(stage.method, flows_, stage.stage.arguments.count, converts_);
    }
  }

  void run(int64_t first, int64_t end, Window* windows) {
    int64_t summed_rows = 0;
    for (int64_t tile = first; tile < end; ++tile) {
      tiling_.locate(tile, index_);
      rows_ = std::min(tiling_.extent[1], plan_.sizes[1] - index_[1]);
      for (int i = 0; i < plan_.sources; ++i) fetch(values_[i], plan_.operands[i]);
      for (int r = 0; r < plan_.results; ++r) point_at(outputs_[r], result_operand(r));
      for (size_t s = 0; s < stages_.size(); ++s) {
        tiling_.has_row_loops&& stages_[s].stage.varies != 0 &&
                !stages_[s].stage.only_passes_sources()
            ? run_row_loop(stages_[s], functions_[s])
            : run_stage(stages_[s], functions_[s]);
      }
      // Sums over rows go on in the buffer while the next tile adds to the same place.
      summed_rows += rows_;
      const bool goes_on =
          tile + 1 < end && index_[1] + rows_ < plan_.sizes[1] && summed_rows < kRowsSummedNarrowly;
      for (int r = 0; r < plan_.results; ++r) {
        if (outputs_[r].form != Form::repeated || !goes_on) deliver(r, windows);
      }
      if (!goes_on) summed_rows = 0;
    }
  }

 private:
  enum class Form : uint8_t {
    unused,
    by_row,    // A number for each row of the tile.
    uniform,   // One block serves the whole tile.
    repeated,  // One piece does.
    elements,
  };

  // Where the current tile has a value or an output.
  struct Place {
    Form form = Form::unused;
    T* buffer = nullptr;
    void* data = nullptr;  // The buffer, or the tensor itself.
    ElementType type = ElementType::float32;
    int64_t row_stride = 0;
    int64_t held = -1;  // The offset of what the buffer holds.
    bool is_read = false;

    [[nodiscard]] void* row(int64_t index) const {
      return static_cast<char*>(data) + index * row_stride * size_of(type);
    }
  };

  [[nodiscard]] Form form_of(const Operand& source) const {
    if (source.strides[1] != 0 || (plan_.sizes[1] == 1 && source.strides[0] != 0))
      return Form::elements;
    return source.strides[0] == 0 && !tiling_.has_row_loops ? Form::uniform : Form::repeated;
  }

  [[nodiscard]] int64_t buffer_length(Form form) const {
    if (form == Form::unused) return 0;
    const int64_t count = form == Form::by_row     ? tiling_.extent[1]
                          : form == Form::uniform  ? kMaxBlock
                          : form == Form::repeated ? tiling_.piece * tiling_.length
                                                   : tiling_.extent[1] * tiling_.length;
    // A loop may run a block past the end. The odd line keeps buffers out of one set of the cache.
    return divide_up(count, kMaxBlock) * kMaxBlock + kMaxBlock + 64 / sizeof(T);
  }

  void allocate(size_t most_operands) {
    int64_t length = static_cast<int64_t>(most_operands) * buffer_length(Form::repeated);
    for (const auto* places : {&values_, &outputs_}) {
      for (const Place& place : *places) length += buffer_length(place.form);
    }
    memory_ = c10::GetCPUAllocator()->allocate(length * sizeof(T));
    T* next = static_cast<T*>(memory_.get());
    for (size_t i = 0; i < most_operands; ++i)
      scratch_.push_back(std::exchange(next, next + buffer_length(Form::repeated)));
    for (auto* places : {&values_, &outputs_}) {
      for (Place& place : *places) {
        place.buffer = std::exchange(next, next + buffer_length(place.form));
        use_buffer(place);
        if (place.form == Form::by_row) std::fill(place.buffer, next, T{1});
      }
    }
    for (const Place& place : outputs_) {
      if (place.form == Form::repeated) std::fill_n(place.buffer, buffer_length(place.form), T{0});
    }
    for (int i = 0; i < plan_.sources; ++i) {
      if (plan_.operands[i].data != nullptr) continue;
      std::fill_n(values_[i].buffer, buffer_length(values_[i].form),
                  static_cast<T>(plan_.operands[i].number));
    }
  }

  void use_buffer(Place& place) const {
    place.data = place.buffer;
    place.type = compute_type(plan_.storage);
    place.row_stride = place.form == Form::elements ? tiling_.length : 0;
  }

  // At the tensor itself, if the loops can work there.
  void point_at(Place& place, const Operand& operand) const {
    if (place.form != Form::elements) return;
    const auto is_whole = [&](int64_t rows) { return rows * tiling_.length % tiling_.block == 0; };
    if (operand.summed || operand.strides[0] != 1 ||
        (size_of(operand.type) == 2 && !tiling_.takes_16_bits) ||
        (tiling_.piece > 1 && operand.strides[1] != tiling_.length) || !is_whole(tiling_.piece) ||
        !is_whole(rows_)) {
      return use_buffer(place);
    }
    place.data = address_of(operand);
    place.type = operand.type;
    place.row_stride = operand.strides[1];
    place.is_read = false;
  }

  void fetch(Place& place, const Operand& source) {
    if (place.form == Form::unused || source.data == nullptr) return;
    point_at(place, source);
    const bool is_kept = place.form == Form::uniform || place.form == Form::repeated;
    if (place.data != place.buffer ||
        (is_kept && std::exchange(place.held, offset_of(source)) == offset_of(source))) {
      return;
    }
    const Tile tile = tile_of(place.form, source);
    staging_.gather[static_cast<int>(source.type)](place.buffer, address_of(source), tile);
    pad(place.buffer + tile.columns * tile.rows);
  }

  void deliver(int r, Window* windows) const {
    const Place& place = outputs_[r];
    const Operand& result = result_operand(r);
    if (place.form == Form::unused || place.data != place.buffer) return;
    const auto type = static_cast<int>(result.type);
    const Tile tile = tile_of(place.form, result);
    if (!result.summed) return staging_.scatter[type](place.buffer, address_of(result), tile);
    staging_.accumulate[type](place.buffer, &windows[r].sums[offset_of(result) - windows[r].begin],
                              tile);
    if (place.form == Form::repeated) std::fill_n(place.buffer, tiling_.length + tiling_.block, 0);
  }

  static Flow flow_of(const Place& place) {
    return size_of(place.type) != 2             ? Flow::native
           : place.type == ElementType::float16 ? Flow::float16
                                                : Flow::bfloat16;
  }

  void run_row_loop(const RowStage& wanted, TileFunction<T>& function) {
    const formula::Stage& stage = wanted.stage;
    streams_.clear();
    const auto add = [&](Place& place, Flow flow) {
      const int64_t stride = place.form == Form::by_row ? 1 : place.row_stride;
      streams_.push_back({static_cast<char*>(place.data), stride * size_of(place.type),
                          prefetch_distance(&place), flow});
    };
    for (const int value : stage.sources) add(values_[value], flow_of(values_[value]));
    for (int r = 0; r < std::ssize(stage.results); ++r) {
      const Result& result = stage.results[r];
      if (!wanted.is_wanted[r]) {
        streams_.push_back({nullptr, 0, 0, Flow::uniform});
        continue;
      }
      Place& place = (result.kind == Result::output ? outputs_ : values_)[result.target];
      add(place, place.form == Form::repeated ? Flow::summed : flow_of(place));
    }
    const Loop& loop = *wanted.method.loop;
    (converts_ ? loop.rows_converting : loop.rows)(streams_.data(), rows_, tiling_.length,
                                                   function.repair());
  }

  // For each operand of the stage's loop: its place, unless it is in scratch memory, and its flow.
  // Returns whether the loop has anything to do.
  bool describe_operands(const RowStage& wanted) {
    const formula::Stage& stage = wanted.stage;
    places_.clear();
    flows_.clear();
    const auto add = [&](Place* place, bool is_uniform) {
      places_.push_back(place);
      flows_.push_back(is_uniform ? Flow::uniform : place ? flow_of(*place) : Flow::native);
    };
    for (const int value : stage.sources) {
      Place& place = values_[value];
      const bool is_spread = stage.varies != 0 && place.form == Form::by_row;
      add(is_spread ? nullptr : &place,
          is_spread ? tiling_.piece == 1 : place.form == Form::uniform);
    }
    bool has_work = false;
    for (int r = 0; r < std::ssize(stage.results); ++r) {
      const Result& result = stage.results[r];
      const bool is_computed = wanted.is_wanted[r] && ready_terms(stage, r) == nullptr;
      add(!is_computed || result.is_reduced() ? nullptr
          : result.kind == Result::output     ? &outputs_[result.target]
                                              : &values_[result.target],
          !is_computed);
      has_work = has_work || is_computed;
    }
    return has_work;
  }

  // The source that a reduction can read where it lies, or null.
  Place* ready_terms(const formula::Stage& stage, int result) {
    const int source = stage.source_equal_to(result);
    if (source < 0 || !stage.results[result].is_reduced()) return nullptr;
    Place& place = values_[stage.sources[source]];
    return place.form == Form::elements || place.form == Form::repeated ? &place : nullptr;
  }

  void run_stage(const RowStage& wanted, TileFunction<T>& function) {
    const formula::Stage& stage = wanted.stage;
    const bool has_work = describe_operands(wanted);
    const int count = static_cast<int>(places_.size());
    const int block = TileFunction<T>::block_of(wanted.method);
    data_.resize(count);
    ahead_.assign(count, 0);
    const Streams streams{data_.data(), flows_.data(), ahead_.data()};
    if (stage.varies == 0) {
      for (int i = 0; i < count; ++i) data_[i] = places_[i] ? places_[i]->data : scratch_[i];
      return function(streams, divide_up(rows_, block) * block);
    }
    // A reduction that can read its terms where they lie takes the whole tile at once.
    c10::SmallVector<int, 8> of_scratch;
    for (int r = 0; r < std::ssize(stage.results); ++r) {
      if (!wanted.is_wanted[r] || !stage.results[r].is_reduced()) continue;
      Place* const ready = ready_terms(stage, r);
      if (ready == nullptr) {
        of_scratch.push_back(r);
        continue;
      }
      reduce(stage.results[r], ready->data, ready->type, ready->row_stride, 0, rows_);
      ready->is_read = true;
    }
    for (int i = 0; has_work && i < count; ++i) ahead_[i] = prefetch_distance(places_[i]);
    for (int64_t row = 0; has_work && row < rows_; row += tiling_.piece) {
      const int64_t rows = std::min(tiling_.piece, rows_ - row);
      for (int i = 0; i < count; ++i) {
        data_[i] = places_[i] != nullptr ? places_[i]->row(row) : scratch_[i];
        if (places_[i] == nullptr && i < stage.arguments.count)
          spread(values_[stage.sources[i]].buffer + row, rows, block, scratch_[i]);
      }
      function(streams, divide_up(rows * tiling_.length, block) * block);
      for (const int r : of_scratch) {
        reduce(stage.results[r], scratch_[stage.arguments.count + r], compute_type(plan_.storage),
               tiling_.length, row, rows);
      }
    }
  }

  // What an earlier stage has read is in the cache, so this one can fetch the next tile.
  int64_t prefetch_distance(Place* place) {
    if (place == nullptr || place->data == place->buffer) return 0;
    if (!std::exchange(place->is_read, true)) return kPrefetchBytes;
    return tiling_.extent[1] * place->row_stride * size_of(place->type);
  }

  // Gives each element its row's number.
  void spread(const T* by_row, int64_t rows, int block, T* to) const {
    const int64_t columns = tiling_.piece == 1 ? block : tiling_.length;
    staging_.gather[static_cast<int>(compute_type(plan_.storage))](to, by_row,
                                                                   {columns, rows, 0, 1});
    if (columns * rows % block != 0) pad(to + columns * rows);
  }

  void reduce(const Result& result, const void* terms, ElementType stored, int64_t row_stride,
              int64_t row, int64_t rows) {
    const auto type = static_cast<int>(stored);
    const Tile tile{tiling_.length, rows, 1, row_stride};
    T* const to = values_[result.target].buffer + row;
    if (result.kind == Result::amax) return staging_.max_of_rows[type](to, terms, tile);
    staging_.sum_of_rows[type](to, terms, tile, result.kind == Result::mean ? tiling_.length : 1);
  }

  // Ones are the least likely to send a formula down a slow path.
  void pad(T* from) const { std::fill_n(from, tiling_.block, T{1}); }

  [[nodiscard]] const Operand& result_operand(int r) const {
    return plan_.operands[plan_.sources + r];
  }

  // Each of these is of an operand in the current tile.
  [[nodiscard]] Tile tile_of(Form form, const Operand& operand) const {
    if (form == Form::by_row) return {rows_, 1, operand.strides[1], 0};
    if (form == Form::uniform) return {tiling_.block, 1, 0, 0};
    return {tiling_.length, form == Form::repeated ? tiling_.piece : rows_, operand.strides[0],
            operand.strides[1]};
  }

  [[nodiscard]] int64_t offset_of(const Operand& operand) const {
    return std::inner_product(index_, index_ + plan_.rank, operand.strides, int64_t{0});
  }

  [[nodiscard]] void* address_of(const Operand& operand) const {
    return static_cast<char*>(operand.data) + offset_of(operand) * size_of(operand.type);
  }

  const Plan& plan_;
  const RowTiling& tiling_;
  std::span<const RowStage> stages_;
  const Staging& staging_;
  SubnormalResults flush_;
  PerOperand<Place> values_, outputs_;
  PerOperand<T*> scratch_;  // A piece for each operand of a stage.
  c10::DataPtr memory_;
  std::deque<TileFunction<T>> functions_;
  int64_t index_[kMaxRank] = {};
  int64_t rows_ = 0;
  bool converts_ = false;
  // Of the current stage's operands.
  PerOperand<Place*> places_;
  PerOperand<Flow> flows_;
  PerOperand<void*> data_;
  PerOperand<int64_t> ahead_;
  PerOperand<RowStream> streams_;
};

template <class T>
void run_tiles_of_rows(const Plan& plan, const formula::Stages& all,
                       std::span<const RowStage> stages) {
  const RowTiling tiling(plan, stages, interpreter_for<T>().block);
  share_tiles(plan, tiling, [&] { return RowWorker<T>(plan, tiling, all, stages); });
}

}  // namespace

void run_rows(const Plan& plan, const formula::Stages& stages, std::span<const RowStage> wanted) {
  (plan.storage == ElementType::float64 ? run_tiles_of_rows<double>
                                        : run_tiles_of_rows<float>)(plan, stages, wanted);
}

}  // namespace myops::pointwise::cpu
