"""The models that several tests share, so that they also share compilations."""

import pgmjax as pj


def chain(n=10, m=10, k=10):
    return pj.LiftedNetwork(
        {
            "R(X)": pj.Linear(1.0, variance=4.0),
            "S(Y)": pj.Linear(-3.5, {"R(X)": 0.5}, variance=4.0),
            "T(Z)": pj.Linear(1.0, {"S(Y)": -1.0}, variance=3.0),
        },
        {"X": n, "Y": m, "Z": k},
    )


def crossed(rows, columns):
    return pj.LiftedNetwork(
        {
            "A(X)": pj.Linear(variance=1.0),
            "B(Y)": pj.Linear(variance=1.0),
            "L(X, Y)": pj.Linear(0.0, {"A(X)": 1.0, "B(Y)": 1.0}, variance=1.0),
        },
        {"X": rows, "Y": columns},
    )


def recession(sectors=3, banks=4):
    return pj.RelationalModel(
        [
            pj.RelationalNormal("Recession", "Market(S)", variance=0.5),
            pj.RelationalNormal("Market(S)", "Loss(S, B)", variance=1.0),
            pj.RelationalNormal("Loss(S, B)", "Revenue(B)", variance=0.25, shift=0.0),
        ],
        domains={"S": sectors, "B": banks},
    )


NEWS = {"Market(0)": -5.3, "Revenue(0)": -0.2}
