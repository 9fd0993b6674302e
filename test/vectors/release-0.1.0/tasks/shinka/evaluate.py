import argparse, json, os, runpy

parser = argparse.ArgumentParser()
parser.add_argument("--program_path")
parser.add_argument("--results_dir")
args = parser.parse_args()
os.makedirs(args.results_dir, exist_ok=True)
score = runpy.run_path(args.program_path)["value"]()
for name, content in {"metrics": {"combined_score": score}, "correct": {"correct": True}}.items():
    with open(f"{args.results_dir}/{name}.json", "w") as file:
        json.dump(content, file)
