#include <ATen/ops/from_blob.h>
#include <myops/pointwise/cuda/run.h>
#include <myops/runtime/cuda/kernel.h>
#include <myops/runtime/tensors.h>

#include <algorithm>
#include <bit>

namespace myops::pointwise::cuda {
namespace {

constexpr int64_t kFewestTermsPerThread = 16;
constexpr int64_t kMostTermsPerThread = 512;

int team_bits(int64_t rows, int64_t columns, bool along_rows) {
  const auto bits_for = [](uint64_t count) { return static_cast<int>(std::bit_width(count - 1)); };
  // Across rows, eight threads read a whole sector of memory.
  const int most = kBlockBits - (along_rows ? 0 : std::min(3, bits_for(rows)));
  return std::min(most, bits_for(divide_up(columns, kFewestTermsPerThread)));
}

}  // namespace

PartialSums::PartialSums(Plan& plan, const int64_t* places, c10::Device device)
    : storage_(plan.storage), device_(device) {
  for (int i = plan.sources; i < plan.operand_count(); ++i) {
    if (plan.operands[i].summed) add(plan, places, plan.operands[i]);
  }
}

// The matrix is laid out so that neighbours along axis 0 write neighbours.
void PartialSums::add(const Plan& plan, const int64_t* places, Operand& result) {
  Sums::Matrix matrix{nullptr, result.data, result.type, 1, 1, 1, 1, 0, 0, result.number};
  for (int axis = 0; axis < plan.rank; ++axis) {
    if (result.strides[axis] == 0) matrix.columns *= places[axis];
    if (result.strides[axis] != 0) matrix.rows *= plan.sizes[axis];
  }
  result.keeps_columns = result.strides[0] != 0;
  if (!result.keeps_columns) matrix.row_stride = matrix.columns;
  if (result.keeps_columns) matrix.column_stride = matrix.rows;
  matrix.team_bits = team_bits(matrix.rows, matrix.columns, matrix.column_stride == 1);

  int64_t stride = matrix.column_stride;
  for (int axis = 0; axis < plan.rank; ++axis) {
    result.strides[axis] = result.strides[axis] != 0 ? result.strides[axis] * matrix.row_stride
                                                     : std::exchange(stride, stride * places[axis]);
  }
  result.type = compute_type(storage_);
  at::Tensor terms =
      allocate({matrix.rows, matrix.columns}, {matrix.row_stride, matrix.column_stride},
               scalar_type_of(result.type), device_);
  matrix.terms = result.data = terms.mutable_data_ptr();
  matrices_.emplace_back(matrix, std::move(terms));
}

void PartialSums::finish() const {
  if (matrices_.empty()) return;
  const auto kernel_of = [](const char* body) -> auto& {
    return myops::cuda::Kernel::of({"sum", "pointwise/cuda/sum_body.h", body});
  };
  static const auto& for_float = kernel_of("pointwise::cuda::SumBody<float>");
  static const auto& for_double = kernel_of("pointwise::cuda::SumBody<double>");
  Sums sums{};
  int count = 0;
  int64_t blocks = 0;
  const auto launch = [&] {
    (storage_ == ElementType::float64 ? for_double : for_float)
        .launch(device_, std::exchange(blocks, 0), sums);
    count = 0;
  };
  for (auto [matrix, terms] : matrices_) {
    if (matrix.columns > kMostTermsPerThread << matrix.team_bits) {  // Too long for one block.
      at::for_blob(matrix.totals, matrix.rows)
          .options(terms.options().dtype(scalar_type_of(matrix.type)))
          .target_device(device_)
          .make_tensor()
          .copy_(terms.sum(1).div_(matrix.divisor));
      continue;
    }
    matrix.end_block = blocks += divide_up(matrix.rows << matrix.team_bits, kThreadsPerBlock);
    sums.matrices[count++] = matrix;
    if (count == Sums::kMostMatrices) launch();
  }
  if (count > 0) launch();
}

}  // namespace myops::pointwise::cuda
