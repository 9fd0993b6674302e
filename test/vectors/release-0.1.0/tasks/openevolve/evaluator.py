import runpy


def evaluate(path):
    return {"combined_score": runpy.run_path(path)["value"]()}
