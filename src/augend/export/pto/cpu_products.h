// Products that the chip takes and pto-isa's CPU simulator does not compile: a GEMV, whose left
// operand is a plain row, and an accumulation with a phase. Each becomes the simulator's TMATMUL.
// Phases are dropped, since the simulator has no unit flags.
namespace products {
using namespace pto;

// The row, as the first of a matrix whose shape matches the other operands'.
template <typename Sums, typename Row, typename Right>
auto& as_matrix(Sums&, Row& row, Right&) {
    using Element = typename Row::DType;
    thread_local Element elements[Sums::Rows * Right::Rows];
    thread_local TileLeft<Element, Sums::Rows, Right::Rows, 1, Right::ValidRow> matrix;
    matrix.data() = elements;
    for (int k = 0; k < Right::ValidRow; ++k) matrix.SetElement(0, k, row.GetElement(0, k));
    return matrix;
}

template <AccPhase = AccPhase::Unspecified>
void gemv(auto& sums, auto& row, auto& right) {
    TMATMUL(sums, as_matrix(sums, row, right), right);
}

template <AccPhase = AccPhase::Unspecified>
void gemv_bias(auto& sums, auto& row, auto& right, auto& bias) {
    TMATMUL_BIAS(sums, as_matrix(sums, row, right), right, bias);
}

template <AccPhase = AccPhase::Unspecified>
void gemv_acc(auto& sums, auto& start, auto& row, auto& right) {
    TMATMUL_ACC(sums, start, as_matrix(sums, row, right), right);
}

template <AccPhase = AccPhase::Unspecified>
void matmul_acc(auto& sums, auto& start, auto& left, auto& right) {
    TMATMUL_ACC(sums, start, left, right);
}
}  // namespace products

#define TGEMV products::gemv
#define TGEMV_BIAS products::gemv_bias
#define TGEMV_ACC products::gemv_acc
#define TMATMUL_ACC products::matmul_acc
