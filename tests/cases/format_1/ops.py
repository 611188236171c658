from goldenctl import operator


@operator(inputs={"x": "n"}, outputs={"y": "n"})
def cancelling(x):
    return (x + 1e9) - 1e9
