import com.yahoo.labs.samoa.instances.Instance;
import java.io.BufferedWriter;
import java.io.OutputStreamWriter;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.List;
import moa.classifiers.Classifier;
import moa.core.Utils;
import moa.options.ClassOption;
import moa.streams.ArffFileStream;

/**
 * Runs a MOA classifier over an ARFF file, batch by batch, with labels that come some batches late.
 *
 * <p>Arguments: the classifier's command line, the file, the batch size and the delay. For each row
 * that is predicted, it prints the predicted class and the share of the vote for class 1.
 */
public class Prequential {
    public static void main(String[] arguments) throws Exception {
        Classifier learner = (Classifier) ClassOption.cliStringToObject(arguments[0], Classifier.class, null);
        ArffFileStream stream = new ArffFileStream(arguments[1], -1);
        int size = Integer.parseInt(arguments[2]), delay = Integer.parseInt(arguments[3]);
        stream.prepareForUse();
        learner.prepareForUse();
        learner.setModelContext(stream.getHeader());
        List<Instance> rows = new ArrayList<>();
        while (stream.hasMoreInstances()) {
            rows.add(stream.nextInstance().getData());
        }
        PrintWriter out = new PrintWriter(new BufferedWriter(new OutputStreamWriter(System.out)));
        for (int start = size * delay; start < rows.size(); start += size) {
            for (Instance row : rows.subList(start - size * delay, start - size * (delay - 1))) {
                learner.trainOnInstance(row);
            }
            for (Instance row : rows.subList(start, Math.min(start + size, rows.size()))) {
                double[] votes = learner.getVotesForInstance(row);
                double total = Utils.sum(votes);
                out.println(Utils.maxIndex(votes) + " " + (votes.length > 1 && total > 0 ? votes[1] / total : 0));
            }
        }
        out.flush();
    }
}
