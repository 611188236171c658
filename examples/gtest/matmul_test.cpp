// Each test reads its case, runs a tiled CPU kernel and writes the dump. ctest then has goldenctl judge it.
#include <goldenctl_dump.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace {

constexpr int kTile = 16;

std::vector<float> Multiply(const std::vector<float>& a, const std::vector<float>& b, int m, int k, int n,
                            bool transposeB)
{
    const int tiles = PLANT_BUG ? k / kTile : (k + kTile - 1) / kTile;
    std::vector<float> c(m * n);
    for (int tile = 0; tile < tiles; ++tile) {
        for (int row = 0; row < m; ++row) {
            for (int column = 0; column < n; ++column) {
                float sum = 0;
                for (int i = tile * kTile; i < std::min(k, (tile + 1) * kTile); ++i) {
                    sum += a[row * k + i] * b[transposeB ? column * k + i : i * n + column];
                }
                c[row * n + column] += sum;
            }
        }
    }
    return c;
}

std::vector<float> ReadInput(const std::filesystem::path& folder, const nlohmann::json& tensor)
{
    std::vector<float> values(tensor.at("shape")[0].get<int>() * tensor.at("shape")[1].get<int>());
    std::ifstream file(folder / tensor.at("bin_file").get<std::string>(), std::ios::binary);
    file.exceptions(std::ios::failbit);
    file.read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(float));
    return values;
}

void RunCase()
{
    const auto* test = testing::UnitTest::GetInstance()->current_test_info();
    const std::string name = std::string(test->test_suite_name()) + "." + test->name();
    const auto folder = goldenctl::GoldenFolder(name);
    const auto config = nlohmann::json::parse(std::ifstream(folder / "config.json"));
    const auto& sizes = config.at("parameters");
    ASSERT_EQ(sizes.at("dtype"), "DT_FP32");

    const auto c = Multiply(ReadInput(folder, config.at("inputs").at("a")), ReadInput(folder, config.at("inputs").at("b")),
                            sizes.at("m"), sizes.at("k"), sizes.at("n"), sizes.at("transpose_b"));
    goldenctl::WriteDump(name, "c", c.data(), c.size() * sizeof(float));
}

}  // namespace

TEST(Matmul, Aligned) { RunCase(); }
TEST(Matmul, Unaligned) { RunCase(); }
TEST(Matmul, TransposedB) { RunCase(); }
